"""Channel and server options. On gRPC's defaults, a frozen peer is never noticed."""

from umox_node.identity import TLS_NAME

Options = list[tuple[str, int | str]]

# The endpoint's 64 MiB body, and room for framing.
MAX_REQUEST_BYTES = 80 * 2**20
MAX_REPLY_BYTES = 20 * 2**20


def channel_options(remote: bool) -> Options:
    return [
        ("grpc.ssl_target_name_override", TLS_NAME),
        ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
        ("grpc.enable_http_proxy", 0),  # or `https_proxy` would divert even loopback
        ("grpc.enable_retries", 0),  # only the dispatcher decides what runs twice
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.min_reconnect_backoff_ms", 2000),  # also the limit on connecting
        *_keepalive(1000 if remote else None),
    ]


def server_options(remote: bool) -> Options:
    return [
        ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
        ("grpc.so_reuseport", 0),  # or a second node would silently share the port
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        ("grpc.http2.max_ping_strikes", 0),
        *_keepalive(2000 if remote else None),
    ]


def _keepalive(milliseconds: int | None) -> Options:
    """None on one host, where a death closes the socket and a missed ping means only swapping."""
    if milliseconds is None:
        return []
    return [
        ("grpc.keepalive_time_ms", milliseconds),
        ("grpc.keepalive_timeout_ms", milliseconds),
        ("grpc.http2.ping_timeout_ms", milliseconds),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]
