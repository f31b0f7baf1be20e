"""From raw datasets to shards. `open_shards` reads what was prepared."""

from smarthome.data_manifests import SmarthomeError

from .stages.sets import open_shards

__all__ = ["SmarthomeError", "open_shards"]
