from nats_relay import Relay
from rollout_api.configuration import open_connections
from rollout_operator.edge.brokers import open_brokers
from waiting import eventually


async def test_the_operator_connects_again_after_the_server_hangs_up_with_an_error(rig):
    async with Relay(rig.url) as relay, open_brokers(open_connections(relay.url, None)) as brokers:
        first = brokers["default"]
        relay.say_error("User Authentication Revoked")
        await eventually(lambda: brokers["default"] is not first, 10)
        assert "limits" in await brokers["default"].jetstream.call("INFO")
