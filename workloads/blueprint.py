"""All that is needed to rebuild a run's model without its data. A run saves it as model.json."""

from pydantic import BaseModel, ConfigDict

from workloads.settings import TaskSettings


class Normalisation(BaseModel):
    """One mean and standard deviation per channel, from the training samples only."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Blueprint(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    task: TaskSettings
    modalities: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]
    """Of one sample."""
    class_names: tuple[str, ...]
    normalisation: dict[str, Normalisation]
    """A modality that is not listed reaches its submodel as it is."""
    whole_numbers: tuple[str, ...] = ()
    """Those of the unlisted modalities that are int64, such as token numbers."""
    columns: dict[str, tuple[str, ...]] = {}
    """Each modality's column names in order, where the data came from a table."""
