# Alert rules for Prometheus. They also fit a job named `feedline` outside Kubernetes.
groups:
  - name: feedline
    rules:
      - alert: FeedlineDown
        expr: up{job="feedline"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Feedline on {{ $labels.instance }} doesn't answer, so its readers wait."
      - alert: FeedlineWorkerRestarting
        expr: increase(feedline_worker_restarts_total[30m]) > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The worker on {{ $labels.instance }} keeps restarting. Its log has the cause."
      - alert: FeedlineEtcdUnreachable
        expr: feedline_etcd_up == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't reach etcd, so locks wait and changes show late."
      - alert: FeedlineCacheDiskUnusable
        expr: feedline_cache_disk_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A cache folder on {{ $labels.instance }} is full or has failed."
      - alert: FeedlineUploadsFailing
        expr: feedline_failed_uploads > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has writes that the bucket refuses. `feedline unsent` lists them."
      - alert: FeedlineSourceFailing
        expr: sum by (namespace, source, cause) (feedline_mount_diagnosis{cause=~"denied|outage"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Reads of {{ $labels.source }} fail: {{ $labels.cause }}."
      - alert: FeedlineQuotaNearlyFull
        expr: feedline_tenant_held_bytes > 0.9 * feedline_tenant_quota_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} has used over 90% of its quota on {{ $labels.instance }}."
      - alert: FeedlinePoolCold
        expr: feedline_pool_warm_slots + feedline_pool_used_slots < feedline_pool_min_slots
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.namespace }}/{{ $labels.pool }} has fewer warm slots than its minimum."
      - alert: FeedlinePoolStuck
        expr: feedline_pool_longest_wait_seconds > 3600 and feedline_pool_used_slots == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.namespace }}/{{ $labels.pool }} runs nothing, and a job has waited for an hour."
