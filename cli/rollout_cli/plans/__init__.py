"""`agentrollout plan`: its inputs, what the forecasts say of them, and how that is shown."""
