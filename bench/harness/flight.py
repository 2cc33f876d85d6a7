"""Reads a daemon's tables with pyarrow's unmodified Flight client."""

from pathlib import Path

import pyarrow as pa
from pyarrow import flight

from harness.daemon import Daemon


class FlightClient:
    def __init__(self, url: str, token: str = "", ca_certificate: bytes | None = None) -> None:
        self.url, self._ca_certificate = url, ca_certificate
        self.options = flight.FlightCallOptions(
            headers=[(b"authorization", f"Bearer {token}".encode())] * bool(token)
        )

    @classmethod
    def of(cls, daemon: Daemon) -> "FlightClient":
        variables = daemon.client_environment()
        ca_certificate = (
            Path(variables["FEEDLINE_TLS_CA"]).read_bytes() if "FEEDLINE_TLS_CA" in variables else None
        )
        return cls(variables["FEEDLINE_FLIGHT_URL"], variables["FEEDLINE_CLIENT_TOKEN"], ca_certificate)

    @classmethod
    def with_variables(cls, variables: dict[str, str]) -> "FlightClient":
        """Takes those of a CachedTable's Secret."""
        authority = variables["FEEDLINE_TLS_CA_PEM"].encode()
        return cls(variables["FEEDLINE_FLIGHT_URL"], variables["FEEDLINE_CLIENT_TOKEN"], authority)

    def connect(self, url: str = "") -> flight.FlightClient:
        settings = [("grpc.enable_http_proxy", 0)]
        return flight.connect(url or self.url, tls_root_certs=self._ca_certificate, generic_options=settings)

    def info(self, *path: object) -> flight.FlightInfo:
        return self.connect().get_flight_info(flight.FlightDescriptor.for_path(*map(str, path)), self.options)

    def stream(self, endpoint: flight.FlightEndpoint) -> flight.FlightStreamReader:
        (location,) = endpoint.locations
        return self.connect(location.uri.decode()).do_get(endpoint.ticket, self.options)

    def read(self, *path: object) -> pa.Table:
        return pa.concat_tables(self.stream(endpoint).read_all() for endpoint in self.info(*path).endpoints)
