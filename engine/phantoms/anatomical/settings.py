"""The settings of the anatomical breast."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import model_validator

from deepvct.engine.errors import InputError
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.spec import Spec, Unused, setting

LEAST_DENSITY, MOST_DENSITY = 0.02, 0.75


class Benign(Spec):
    """Findings that can be mistaken for lesions. Each breast draws its numbers from Poisson distributions."""

    lymph_nodes: float = setting(0.0, "Mean number of lymph nodes in a breast", ge=0, le=10)
    calcifications: float = setting(0.0, "Mean number of single, scattered calcifications in a breast", ge=0, le=100)


class _Patient(Spec):
    side: Literal["left", "right"] = setting("left", "Which of the patient's breasts")
    hanging: bool = setting(False, "Let the breast hang uncompressed, for CT")
    density: float | None = setting(
        None,
        "Fraction of fibroglandular tissue under the skin, without muscle; by default it is drawn",
        ge=LEAST_DENSITY,
        le=MOST_DENSITY,
    )
    density_class: Literal["fatty", "scattered", "heterogeneous", "dense"] | None = setting(
        None, "Draw the density within one of Volpara's grades, which are cut at 4.5, 7.5 and 15.5%"
    )
    densities: Literal["yaffe", "volpara"] = setting(
        "yaffe", "The survey whose densities are drawn: Yaffe's, with a median of 9%, or Volpara's, with 6%"
    )
    volume_ml: float | None = setting(
        None, "Volume of the breast, with skin and without muscle; by default it is drawn", "mL", ge=80, le=3000
    )
    usual_thickness_mm: float | None = setting(
        None, "Choose women whose breasts compress to this in CC; size and density follow it", "mm", ge=20, le=100
    )
    thickness_mm: float | None = setting(
        None, "Compress the same breast to this; by default to its usual thickness in that view", "mm", ge=20, le=110
    )
    thickness_ratio: float = setting(1.0, "Or compress it to this many times its usual thickness", ge=0.7, le=1.5)
    skin_mm: float | None = setting(None, "Thickness of the skin; by default it is drawn", "mm", ge=0.1, le=4)
    lesions_in: Literal["each", "one"] = setting(
        "each", "Whether each of a patient's breasts has the masses and clusters, or one that chance picks"
    )
    benign: Benign = setting(Benign(), "Benign look-alikes")


class AnatomicalSettings(PhantomGenerator, _Patient):
    """The two bases put the patient's settings ahead of the lesions, in forms and in tables."""

    kind: Literal["anatomical"] = setting("anatomical", "The generator")
    view: Literal["ML", "MLO", "CC"] = setting("CC", "Direction of compression: lateral, oblique or cranio-caudal")

    @model_validator(mode="after")
    def _one_density(self) -> Self:
        if self.density is not None and self.density_class is not None:
            raise ValueError("density and density_class both fix the density. Leave one out, or set it to null.")
        return self

    def check(self, is_ct: bool) -> None:
        if is_ct and not self.hanging:
            raise InputError("A CT scanner takes a breast that is not compressed. Set phantom.hanging to true.")
        if self.hanging and not is_ct:
            raise InputError("A hanging breast needs a CT scanner, such as breast-ct. Or set phantom.hanging to false.")

    @property
    def places_by_view(self) -> bool:
        """Whether a lesion's place is given in terms of the view at hand, so that another view has other lesions."""
        groups = (group for group in self.lesion_groups if group.number)
        return any(group.at_mm or group.placement == "middle" or group.most_dense < 1 for group in groups)

    def unused(self) -> Iterator[Unused]:
        if self.hanging:
            yield Unused("thickness_mm thickness_ratio", "a hanging breast is not compressed")
            yield Unused("view", "a hanging breast is not compressed", may_be_set=True)
        elif self.thickness_mm:
            yield Unused("thickness_ratio", "phantom.thickness_mm fixes the thickness")
        if self.density:
            yield Unused("densities", "phantom.density fixes the density")
        if not any(group.number for group in self.lesion_groups):
            yield Unused("lesions_in", "there are no lesions", may_be_set=True)
