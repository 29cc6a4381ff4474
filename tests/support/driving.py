"""Working the window as a user does: by its real widgets, the mouse and the keys."""

import numpy as np
from PySide6.QtCore import QEventLoop, QPointF, Qt, QTimer
from PySide6.QtGui import QImage, QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QDialog, QFileDialog, QMenu, QMessageBox, QWidget

from deepvct.app.files.tools import TOOLS

LEFT = Qt.MouseButton.LeftButton


def activate(window):
    """With no window manager, a window takes the keys only once it is on the screen."""
    assert QTest.qWaitForWindowExposed(window, 60_000)
    window.activateWindow()
    until(window.isActiveWindow)


def until(condition, seconds=180):
    """Unlike QTest's waits, an event loop lets the helpers' threads run."""
    loop, ticks, held = QEventLoop(), QTimer(interval=20), []

    def look():
        # It need hold only for a moment: an animation may undo it before the loop has ended.
        if condition():
            held.append(True)
            loop.quit()

    ticks.timeout.connect(look)
    ticks.start()
    QTimer.singleShot(seconds * 1000, loop, loop.quit)
    loop.exec()
    ticks.stop()
    assert held


def settle(window):
    """Until every preview has been asked for, answered and drawn."""

    def is_still():
        pending = [timer for timer in window.findChildren(QTimer) if timer.isActive() and timer.isSingleShot()]
        return not pending and all(helper.is_idle for helper in window.helpers.values())

    until(is_still)
    until(is_still)


def click(parent, text):
    (button,) = [each for each in parent.findChildren(QAbstractButton) if each.text() == text and each.isVisible()]
    assert button.isEnabled()
    QTest.mouseClick(button, LEFT, pos=button.rect().center() if button.width() < 200 else QPointF(8, 8).toPoint())


def go(window, screen):
    click(window, screen)
    return window.current


def type_into(editor, text):
    editor.setFocus()
    editor.selectAll()
    QTest.keyClicks(editor, text)
    QTest.keyClick(editor, Qt.Key.Key_Return)


def field(window, key):
    return window.current.findChild(QWidget, key)


def choose(box, text):
    assert box.findText(text) >= 0
    box.setCurrentText(text)
    box.activated.emit(box.currentIndex())


def trigger(menu, text):
    menu.aboutToShow.emit()
    (action,) = [each for each in menu.actions() if each.text().replace("&", "").startswith(text)]
    action.trigger()


def menu_of(window, title):
    return next(menu for menu in window.findChildren(QMenu) if menu.title().replace("&", "") == title)


def drag(widget, *points, button=LEFT):
    kinds = [
        QMouseEvent.Type.MouseButtonPress,
        *[QMouseEvent.Type.MouseMove] * (len(points) - 1),
        QMouseEvent.Type.MouseButtonRelease,
    ]
    for kind, point in zip(kinds, [*points, points[-1]], strict=True):
        held = Qt.MouseButton.NoButton if kind == QMouseEvent.Type.MouseButtonRelease else button
        changed = Qt.MouseButton.NoButton if kind == QMouseEvent.Type.MouseMove else button
        event = QMouseEvent(kind, point, widget.mapToGlobal(point), changed, held, Qt.KeyboardModifier.NoModifier)
        QApplication.sendEvent(widget, event)


def answering(action, *answers):
    """Do something that opens dialogs, and give each its answer: a button's text, or a path."""
    waiting, timer = list(answers), QTimer(interval=20)

    def answer():
        dialog = QApplication.activeModalWidget()
        if waiting and isinstance(dialog, QFileDialog):
            dialog.findChild(QWidget, "fileNameEdit").setText(str(waiting.pop(0)))
            dialog.accept()
        elif waiting and isinstance(dialog, QMessageBox):
            text = waiting.pop(0)
            next(button for button in dialog.buttons() if button.text().replace("&", "") == text).click()

    timer.timeout.connect(answer)
    timer.start()
    action()
    timer.stop()
    assert not waiting


def messages():
    return [each for each in QApplication.topLevelWidgets() if isinstance(each, QMessageBox) and each.isVisible()]


def close(window):
    for box in messages():
        box.close()
    if window.isVisible():
        answering(
            window.close, *["Stop it and quit"] * window.queue.is_busy, *["Discard"] * window.document.is_modified
        )


def pixels(widget):
    """(rows, columns, 3), as drawn."""
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
    return np.array(image.constBits()).reshape(image.height(), image.width(), 4)[..., :3].astype(int)


def dialog(window, title):
    def found():
        return [each for each in window.findChildren(QDialog) if each.isVisible() and title in each.windowTitle()]

    until(found)
    return found()[0]


def use_tool(window, name, /, *answers, **typed):
    trigger(menu_of(window, "Tools"), TOOLS[name].title)
    form = dialog(window, TOOLS[name].title)
    for argument, text in typed.items():
        form.editors[argument].setText(str(text))
    answering(lambda: click(form, "Start"), *answers)
    until(lambda: not window.queue.is_busy)
