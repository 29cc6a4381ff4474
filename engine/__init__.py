"""The DeepVCT engine. Each name loads its module on first use, so importing this is instant.

``__init__.pyi`` lists the names, for editors and for `lazy_loader`.

>>> from deepvct import engine
>>> engine.load_trial("density").task.kind
'density'
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
