# One host with everything, all on loopback: docker compose -f deploy/compose.yaml up -d
name: tfwatchd

x-on-the-host: &on-the-host
  network_mode: host
  restart: unless-stopped

services:
  tfwatchd:
    <<: *on-the-host
    build: { context: .., dockerfile: deploy/Containerfile }
    # NVML's pids, the jobs' cgroups and the host names in event files are all the host's.
    pid: host
    cgroup: host
    uts: host
    read_only: true
    cap_drop: [ALL]
    cap_add: [DAC_READ_SEARCH, SYS_PTRACE, NET_ADMIN]
    # Under MIG, add SYS_ADMIN above and turn this on, or no job is tied to its GPU.
    # environment: { NVIDIA_MIG_MONITOR_DEVICES: all }
    # The default profile hides the descriptors of processes outside it.
    security_opt: ["apparmor=unconfined", "no-new-privileges=true"]
    oom_score_adj: -900
    mem_limit: 1g
    memswap_limit: 1g
    volumes:
      - state:/var/lib/tfwatchd
      - /etc/passwd:/etc/passwd:ro
      # What other containers print.
      - /var/lib/docker/containers:/var/lib/docker/containers:ro
      - /var/log/containers:/var/log/containers:ro
      - /var/log/pods:/var/log/pods:ro
    # Leave this out on a host with no GPU.
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, utility] }]

  prometheus:
    <<: *on-the-host
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    <<: *on-the-host
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes: ["./prometheus:/etc/alertmanager:ro", "alertmanager:/alertmanager"]

  grafana:
    <<: *on-the-host
    image: grafana/grafana:11.6.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/tfwatchd/fleet.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/tfwatchd:ro
      - grafana:/var/lib/grafana

volumes: { state: {}, prometheus: {}, alertmanager: {}, grafana: {} }
