# Prometheus and Grafana beside a broker on this Linux host: docker compose -f config/compose.yml up
# They use the host's network, since /metrics is open only on loopback, and they listen only there.
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/dutbroker/config/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/dutbroker/config/prometheus.yml:ro
      - ../dashboards/alerts.yml:/etc/dutbroker/dashboards/alerts.yml:ro
      - prometheus:/prometheus
  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana}
    volumes:
      - ../dashboards/provisioning:/etc/grafana/provisioning:ro
      - ../dashboards/grafana:/etc/grafana/dutbroker:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
