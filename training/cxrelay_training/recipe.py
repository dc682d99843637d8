"""How long and how hard each stage trains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    backbones: tuple[str, ...] = ("resnet18", "mobilenetv2")  # the first also teaches the stem
    lung_steps: int = 1500
    gate_steps: int = 1500
    lettering_steps: int = 2500
    teacher_epochs: float = 6
    mimic_epochs: float = 6
    joint_epochs: float = 6
    first_member_epochs: float = 8  # more, once the stem is frozen and each step is cheaper
    adapter_epochs: float = 1.5
    member_epochs: float = 5
    byte_cost: float = 6e-5
    byte_budget: float = 1050  # a mean above it costs ten times as much
    nonzero_cost: float = 0.3
    nonzero_budget: float = 0.2  # free below this, or the stem goes on to switch channels off


RECIPES = {
    "standard": Recipe(),
    "trial": Recipe(
        lung_steps=300,
        gate_steps=10,
        lettering_steps=10,
        teacher_epochs=0.05,
        mimic_epochs=0.05,
        joint_epochs=0.05,
        first_member_epochs=0.05,
        adapter_epochs=0.05,
        member_epochs=0.05,
    ),
}
