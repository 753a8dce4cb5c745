"""The JSON Schema of `[tool.nox-stages]`. Run this module to write it to schema.json."""

import json
from pathlib import Path
from typing import Any

import msgspec

from nox_stages import places
from nox_stages.ci import providers
from nox_stages.settings.model import RootTable


def build() -> dict[str, Any]:
    schema: dict[str, Any] = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(RootTable),
    }
    engines = {"enum": sorted(places.ENGINE_NAMES)}  # the model lies below the places, so it cannot list them
    schema["$defs"]["Container"]["properties"]["engine"]["anyOf"][0] = engines
    schema["$defs"]["Ci"]["properties"]["provider"]["anyOf"][0] = {
        "enum": [provider.key for provider in providers.PROVIDERS]
    }
    return dict(msgspec.json.decode(msgspec.json.encode(schema)))


if __name__ == "__main__":
    (Path(__file__).parent.parent / "schema.json").write_text(json.dumps(build(), indent=1) + "\n", encoding="utf-8")
