"""The networks that a bundle serves, and what they are asked to do however they are taught."""

from collections.abc import Callable, Mapping

import keras
from keras import layers

from cxrelay.imaging.framing import Preprocessing
from cxrelay.model.manifest import Outputs
from cxrelay_training.fitting.losses import Activations, Losses, Truth
from cxrelay_training.loop import Tensor, Terms
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import Plan, StemRecipe


class Student:
    """A stem, and the head and members that read its features."""

    def __init__(
        self,
        recipe: StemRecipe,
        members: Mapping[str, Pretrained],
        settings: Preprocessing,
        outputs: Outputs,
    ) -> None:
        self._budgets, self._focus, self._outputs = recipe, recipe.focus, outputs
        self.stem = networks.stem(settings.side)
        self._prior = networks.Prior()
        shape = self.stem.output_shape[1:]
        self._trunk = networks.trunk(shape)
        self._head_back = networks.with_maps(networks.head_back(), outputs)
        self.head = networks.chain(shape, self._trunk, self._head_back)
        self.members = {}
        for name, backbone in members.items():
            back = networks.with_maps(backbone.halves(settings.side)[1], outputs)
            adapter = networks.adapter(networks.TRUNK_WIDTH, back.input_shape[-1])
            self.members[name] = networks.chain(shape, networks.trunk(shape), adapter, back)

    def _stem_and_head(
        self, plan: Plan
    ) -> tuple[list[keras.Layer], Callable[[Tensor, Truth], tuple[Activations, Terms]]]:
        """The parts that learn the truth within the budgets, and their pass over a batch."""
        budgets, losses = self._budgets, Losses(self._outputs, plan.label_weight)
        self.stem.trainable = True
        *_, finer, _ = (each.output for each in self.stem.layers if isinstance(each, layers.ReLU))
        before_relus = [norm.output for norm in networks.norms_of(self.stem)]
        stem = keras.Model(self.stem.input, [finer, self.stem.output, *before_relus])

        def read(frames: Tensor, truth: Truth) -> tuple[Activations, Terms]:
            early, exact, *inside = stem(frames, training=True)
            features = networks.rounded(exact)
            middle = self._trunk(features, training=True)
            maps = self._head_back(middle, training=True)
            size, nonzero = self._prior(features), networks.nonzero_share(self.stem)
            shown = losses.supervision(maps, truth) | {"bytes": size, "zeros": 1 - nonzero}
            shown["loss"] += budgets.byte_cost * keras.ops.relu(size - budgets.byte_budget)
            shown["loss"] += budgets.nonzero_cost * keras.ops.relu(nonzero - budgets.nonzero_budget)
            if plan.dead_cost:
                shown["loss"] += plan.dead_cost * sum(map(networks.deadness, inside))
            return Activations(early, middle, maps), shown

        return [stem, self._prior, self.head], read

    def _following(
        self,
        readers: Mapping[str, keras.Model],
        features: Tensor,
        taught_maps: Tensor,
        truth: Truth,
        plan: Plan,
    ) -> Terms:
        """Each reader of the features learns the truth, and a teacher's maps."""
        losses = Losses(self._outputs, plan.label_weight)
        shown: Terms = {"loss": 0}
        for name, reader in readers.items():
            maps = reader(features, training=True)
            own = losses.supervision(maps, truth, self._focus.get(name, 0))
            following = plan.distillation * losses.distillation(maps, taught_maps)
            shown |= {name: own["accuracy"], "loss": shown["loss"] + own["loss"] + following}
        return shown
