apiVersion: 1
providers:
  - name: dutbroker
    folder: dutbroker
    type: file
    options:
      path: /etc/grafana/dutbroker
