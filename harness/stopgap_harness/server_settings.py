"""Which server the HTTP scenarios talk to, as the host tells a worker."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

VARIABLE = "STOPGAP_SERVER"
API_KEY = "STOPGAP_API_KEY"


@dataclass(frozen=True)
class ServerSettings:
    """Without a URL, the kit starts the target's own server."""

    url: str | None = None
    served_model: str | None = None
    patched: bool = False
    device: str | None = None
    # A project's own patches, and where their code is.
    installers: Sequence[str] = ()
    pythonpath: Sequence[str] = ()

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "ServerSettings":
        return cls(**json.loads(environment.get(VARIABLE, "{}")))
