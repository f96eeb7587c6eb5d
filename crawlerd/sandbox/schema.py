"""The Beckn Catalog schema, as a validating Discovr applies it after its ACK."""

from crawlerd.sandbox.row import Json

_CATALOG_KEYS = {"id", "descriptor", "provider", "resources", "offers", "isActive", "validity", "bppId"}
_CATALOG_KEYS |= {"bppUri", "publishDirectives"}
PROVIDER_KEYS = {"id", "descriptor", "availableAt", "providerAttributes"}
DESCRIPTOR_KEYS = {"name", "code", "shortDesc", "longDesc", "thumbnailImage", "docs", "mediaFile"}


def is_valid(catalog: Json, directive: Json) -> bool:
    return (
        {"id", "descriptor", "provider"} <= catalog.keys() <= _CATALOG_KEYS
        and ("resources" in catalog or "offers" in catalog)
        and directive.get("catalogType", "REGULAR") in ("MASTER", "REGULAR")
        and isinstance(catalog.get("isActive", True), bool)
        and _is_descriptor(catalog["descriptor"])
        and _is_provider(catalog["provider"])
        and all(map(_is_resource, catalog.get("resources") or []))
        and all(map(_is_item, catalog.get("offers") or []))
    )


def _is_descriptor(value: object) -> bool:
    return isinstance(value, dict) and value.keys() <= DESCRIPTOR_KEYS


def _is_provider(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return {"id", "descriptor"} <= value.keys() <= PROVIDER_KEYS and _is_descriptor(value["descriptor"])


def _is_item(item: Json) -> bool:
    return "id" in item and _is_descriptor(item.get("descriptor", {}))


def _is_resource(resource: Json) -> bool:
    if "resourceAttributes" not in resource:
        return _is_item(resource)
    attributes = resource["resourceAttributes"]
    return _is_item(resource) and isinstance(attributes, dict) and {"@context", "@type"} <= attributes.keys()
