"""Loads the schema that catalogs are validated against: crawlerd's own, or that of the setting `catalogSchema`."""

from functools import cache

import orjson
import yaml

from crawlerd.catalog.formats import beckn
from crawlerd.catalog.formats.schema import Schema
from crawlerd.config.settings import MIB
from crawlerd.errors import ConfigError
from crawlerd.saved_files import read_saved


@cache
def load_schema(path: str) -> Schema:
    if not path:
        return Schema(beckn.CATALOG)
    try:
        # YAML reads an example such as 2027-01-01 as a date, which is no JSON value.
        document = orjson.loads(
            orjson.dumps(yaml.safe_load(read_saved(path, 10 * MIB)), option=orjson.OPT_NON_STR_KEYS)
        )
        schemas = document["components"]["schemas"]
        return Schema(schemas["Catalog"] | {"components": {"schemas": schemas}})
    except (KeyError, TypeError):
        raise ConfigError([f"catalogSchema: {path} has no components.schemas.Catalog"]) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError([f"catalogSchema: {str(error).splitlines()[0]}"]) from None
