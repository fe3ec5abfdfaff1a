"""The part of a program that runs on the host: its signature, and the code around its launches.

It is plain data, so that it can be stored, and run where there is no compiler. Only `reading`, which takes it
from MLIR, needs the native module.
"""

from tilec.ir.host.code import HostCode, Launch, LaunchSite, Services
from tilec.ir.host.signature import Formula, Parameter, Signature, View

__all__ = ["Formula", "HostCode", "Launch", "LaunchSite", "Parameter", "Services", "Signature", "View"]
