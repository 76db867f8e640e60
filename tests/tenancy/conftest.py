from nats_fixtures import *  # noqa: F403
