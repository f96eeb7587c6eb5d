"""The types, required keys and closed objects of a Beckn 2.0 catalog, as a JSON Schema."""

from crawlerd.catalog.formats.jsonio import Json

_TEXT = {"type": "string"}


def _texts(names: str) -> Json:
    return dict.fromkeys(names.split(), _TEXT)


def _one_of(words: str) -> Json:
    return _TEXT | {"enum": words.split()}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _open(required: str, keys: Json) -> Json:
    return {"type": "object", "required": required.split(), "properties": keys}


def _closed(required: str, keys: Json) -> Json:
    return _open(required, keys) | {"additionalProperties": False}


def _needs_any(*choices: str) -> Json:
    return {"anyOf": [{"required": each.split()} for each in choices]}


_ATTRIBUTES = _open("@context @type", _texts("@context @type"))
_SECURITY = _texts("checksum signature signatureAlgorithm keyId") | {
    "checksumAlgorithm": _one_of("SHA256 SHA512 OTHER")
}
_DOCUMENT = _closed(
    "label url mimeType", _texts("label url mimeType standard") | {"security": _open("", _SECURITY)}
)
_DESCRIPTOR = _closed(
    "",
    _texts("name code shortDesc longDesc thumbnailImage")
    | {"docs": _list(_DOCUMENT), "mediaFile": _list(_closed("", _texts("label mimeType uri")))},
)
_PERIOD = _closed("", _texts("startDate endDate startTime endTime")) | _needs_any(
    "startDate", "endDate", "startTime endTime"
)
_SHAPE = _open(
    "type",
    {
        "type": _one_of(
            "Point LineString Polygon MultiPoint MultiLineString MultiPolygon GeometryCollection"
        ),
        "coordinates": {"type": "array"},
        "geometries": _list({"$ref": "#/$defs/shape"}),
        "bbox": _list({"type": "number"}) | {"minItems": 4, "maxItems": 4},
    },
)
_ADDRESS = _closed(
    "", _texts("streetAddress extendedAddress addressLocality addressRegion postalCode addressCountry")
)
_PLACE = _closed("geo", {"geo": {"$ref": "#/$defs/shape"}, "address": _ADDRESS})
_PROVIDER = _closed(
    "id descriptor",
    {"id": _TEXT, "descriptor": _DESCRIPTOR, "availableAt": _list(_PLACE), "providerAttributes": _ATTRIBUTES},
)
_RESOURCE = _open("id", {"id": _TEXT, "descriptor": _DESCRIPTOR, "resourceAttributes": _ATTRIBUTES})
_OFFER = _open(
    "id",
    {
        "id": _TEXT,
        "descriptor": _DESCRIPTOR,
        "provider": _PROVIDER,
        "resourceIds": _list(_TEXT),
        "addOns": _list({"oneOf": [_RESOURCE, {"$ref": "#/$defs/offer"}]}),
        "considerations": _list(
            _open("id status", {"id": _TEXT, "status": _DESCRIPTOR, "considerationAttributes": _ATTRIBUTES})
        ),
        "validity": _PERIOD,
        "availableTo": _list(_open("type id", {"type": _one_of("NETWORK PARTICIPANT ROLE"), "id": _TEXT})),
        "offerAttributes": _ATTRIBUTES,
    },
)
_EXTENSION = _closed(
    "resourceId extends",
    {"resourceId": _TEXT, "extends": _closed("masterResourceId", _texts("masterResourceId"))},
)
_DIRECTIVES = _closed(
    "catalogType",
    {
        "catalogType": _one_of("master regular"),
        "updateMode": _one_of("FULL MERGE"),
        "resourceDirectives": _list(_EXTENSION),
    },
)
CATALOG = (
    _closed(
        "id descriptor provider",
        _texts("id bppId bppUri")
        | {
            "descriptor": _DESCRIPTOR,
            "provider": _PROVIDER,
            "resources": _list(_RESOURCE),
            "offers": _list({"$ref": "#/$defs/offer"}),
            "isActive": {"type": "boolean"},
            "validity": _PERIOD,
            "publishDirectives": _DIRECTIVES,
        },
    )
    | _needs_any("resources", "offers")
    | {"$defs": {"offer": _OFFER, "shape": _SHAPE}}
)
