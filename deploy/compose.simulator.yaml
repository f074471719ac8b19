# Adds simulated providers to compose.yaml. --demo would give each replica a simulator of its own.
# They accept the Reason key reason_sim_demo and the TurnZero token tz_sim_demo.

services:
  gateway:
    environment:
      GATEWAY_REASON_URL: http://simulator:8080
      GATEWAY_TURNZERO_URL: http://simulator:8080
    depends_on: [simulator]

  simulator:
    build: .
    command: [simulate, --listen, "0.0.0.0:8080", --health-change, 20s]
