global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ../dashboards/alerts.yml

scrape_configs:
  - job_name: dutbroker
    static_configs:
      - targets: ["127.0.0.1:8033"]
    # From another host, add these. `dutbroker token create prometheus` makes the token.
    # scheme: https
    # authorization: { credentials_file: prometheus.token }
