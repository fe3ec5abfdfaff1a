"""The part of a program that runs on the host: its signature, and the code around its launches."""

from tilec.ir.host.code import HostCode, Launch, LaunchSite, Services, translate_host_code
from tilec.ir.host.signature import Formula, Parameter, Signature, read_signature

__all__ = [
    "Formula",
    "HostCode",
    "Launch",
    "LaunchSite",
    "Parameter",
    "Services",
    "Signature",
    "read_signature",
    "translate_host_code",
]
