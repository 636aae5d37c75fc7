# Two sites, a lossy WAN between them, and checked RDMA traffic from site a to site b.
#   docker compose -f docker/compose.yaml up
# RTT_MS, LOSS_PERCENT and RATE_MBPS shape the WAN. PORT_A and PORT_B move the dashboards.

x-part: &part
  image: ${DEMO_IMAGE:-farqp-demo}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck: { disable: true }

x-gateway: &gateway
  <<: *part
  cap_add: [NET_ADMIN, NET_RAW]
  devices: [/dev/net/tun]
  sysctls: { net.ipv4.ip_forward: 1 }
  healthcheck: { interval: 1s, retries: 30 }
  depends_on: { pair: { condition: service_completed_successfully } }

x-host: &host
  <<: *part
  cap_add: [NET_ADMIN, NET_RAW]
  depends_on: [gateway-a, gateway-b, wan]

services:
  pair:
    <<: *part
    build: { context: .., dockerfile: docker/Dockerfile, target: demo }
    command: pair
    network_mode: none
    volumes: ["site-a:/sites/a", "site-b:/sites/b"]

  gateway-a:
    <<: *gateway
    command: gateway 1
    volumes: ["site-a:/etc/farqp"]
    ports: ["127.0.0.1:${PORT_A:-8470}:8470"]
    networks: { lan-a: { ipv4_address: 10.201.1.2 }, wan-a: { ipv4_address: 10.201.11.3 } }

  gateway-b:
    <<: *gateway
    command: gateway 2
    volumes: ["site-b:/etc/farqp"]
    ports: ["127.0.0.1:${PORT_B:-8471}:8470"]
    networks: { lan-b: { ipv4_address: 10.201.2.2 }, wan-b: { ipv4_address: 10.201.12.3 } }

  wan:
    <<: *part
    command: wan
    cap_add: [NET_ADMIN]
    devices: [/dev/net/tun]
    sysctls: { net.ipv4.ip_forward: 1, net.ipv4.conf.all.rp_filter: 0, net.ipv4.conf.default.rp_filter: 0 }
    environment: { RTT_MS: "${RTT_MS:-50}", LOSS_PERCENT: "${LOSS_PERCENT:-2}", RATE_MBPS: "${RATE_MBPS:-100}" }
    depends_on: [pair]
    networks: { wan-a: { ipv4_address: 10.201.11.2 }, wan-b: { ipv4_address: 10.201.12.2 } }

  host-a:
    <<: *host
    command: host 1
    networks: { lan-a: { ipv4_address: 10.201.1.3 } }

  host-b:
    <<: *host
    command: host 2 --listen
    networks: { lan-b: { ipv4_address: 10.201.2.3 } }

  links:
    <<: *part
    command: links
    network_mode: none
    volumes: ["site-a:/sites/a:ro", "site-b:/sites/b:ro"]
    environment: { PORT_A: "${PORT_A:-8470}", PORT_B: "${PORT_B:-8471}" }
    depends_on: { gateway-a: { condition: service_healthy }, gateway-b: { condition: service_healthy } }

networks:
  lan-a: { ipam: { config: [subnet: 10.201.1.0/24] } }
  lan-b: { ipam: { config: [subnet: 10.201.2.0/24] } }
  wan-a: { ipam: { config: [subnet: 10.201.11.0/24] } }
  wan-b: { ipam: { config: [subnet: 10.201.12.0/24] } }

volumes:
  site-a:
  site-b:
