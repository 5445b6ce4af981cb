global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts look for this job name.
  - job_name: kdelay
    static_configs:
      - targets: ["kdelay-1:9470", "kdelay-2:9470"]
