# One real gateway. docs/deploying.md has the steps, and what the machine must allow.
services:
  farqp:
    image: ${IMAGE:-farqp}
    build: { context: .., dockerfile: docker/Dockerfile }
    restart: unless-stopped
    # It routes for the machine's LAN. No port is published: the API listens on the machine's loopback address.
    network_mode: host
    cap_drop: [ALL]
    cap_add: [NET_ADMIN, NET_RAW]
    devices: [/dev/net/tun]
    read_only: true
    security_opt: ["no-new-privileges:true"]
    volumes: ["config:/etc/farqp"]

volumes:
  config:
    name: ${VOLUME:-farqp}
