"""Naming the modules whose outputs are layers, where a user chooses them or a model has no activation function."""

from typing import Any

from torch import nn

from ibrun.errors import UserError
from ibrun.models.watching import Sighting, matching_modules
from ibrun.recording.arguments import LayerChoice


def chosen_names(model: nn.Module, choice: LayerChoice) -> list[str]:
    """Name the modules that a user chose by name, by pattern or as objects."""
    is_one = isinstance(choice, str | nn.Module) and not isinstance(choice, nn.ModuleList)
    items: Any = [choice] if is_one else choice
    name_of = {module: name for name, module in model.named_modules()}

    patterns = []
    for item in items:
        if isinstance(item, str):
            patterns.append(item)
        elif isinstance(item, nn.Module) and item in name_of:
            patterns.append(name_of[item])
        else:
            raise UserError('layers must list modules of the model, or their names, as in ["layer1", "blocks.*"].')
    return sorted(matching_modules(model, patterns))


def check_all_ran(names: list[str], sightings: list[Sighting]) -> None:
    """Refuse a chosen module that the model does not call."""
    ran = {seen.name for seen in sightings}
    for name in names:
        if name not in ran:
            raise UserError(f'The model never calls {name}. Leave it out, or if it is a list, name "{name}.*".')


def owners_of_matrices(model: nn.Module, parameters: list[str]) -> list[str]:
    """Name the modules that hold the weight matrices among these parameters, in their order."""
    owners = [name.rpartition(".")[0] for name in parameters if model.get_parameter(name).ndim > 1]
    return [name for name in dict.fromkeys(owners) if name]
