"""The keys under `certificate`."""

from dataclasses import dataclass

from ibrun.errors import UserError
from ibrun.options.settings import setting

CLASSIFIERS = ("linear", "radial", "variational", "subspace", "compression", "two_part")


@dataclass(frozen=True, kw_only=True)
class CertificateSettings:
    """Which classifiers are certified, and with what confidence."""

    delta: float = setting(0.05, "the chance δ that the guarantee is wrong", between=(1e-30, 0.5))
    classifiers: tuple[str, ...] = setting(CLASSIFIERS, "the classifiers to train and certify", choices=CLASSIFIERS)
    effort: float = setting(1.0, "multiplies every classifier's number of training steps", between=(1e-6, 1000))
    independent_rows: bool = setting(False, "rows with the same input are independent draws, and not copies")

    def __post_init__(self) -> None:
        if not self.classifiers or len(set(self.classifiers)) < len(self.classifiers):
            raise UserError("certificate.classifiers is empty or repeats a name. Name each classifier once.")
