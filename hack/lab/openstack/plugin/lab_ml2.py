"""An ML2 mechanism driver that binds every port at once, in place of an agent on each host."""

from neutron_lib.plugins.ml2 import api


class BindEverything(api.MechanismDriver):
    def initialize(self) -> None:
        pass

    @property
    def connectivity(self) -> str:
        return "l2"

    def bind_port(self, context: api.PortContext) -> None:
        segment = context.segments_to_bind[0]["id"]
        context.set_binding(segment, "ovs", {"port_filter": True}, status="ACTIVE")
