# Alert rules for Prometheus. Add this file to its rule_files.
groups:
  - name: seaweedfs-vfs-rdma
    rules:
      - record: instance:sw_rdma_mount_read_bytes:rate5m
        expr: sum by (job, instance) (rate(sw_rdma_mount_transferred_bytes_total{direction="read"}[5m]))

      # It has no value while a mount reads less than 1 MB/s.
      - record: instance:sw_rdma_mount_rdma_share:ratio5m
        expr: |
          sum by (job, instance) (rate(sw_rdma_mount_transferred_bytes_total{direction="read", transport="rdma"}[5m]))
          / (instance:sw_rdma_mount_read_bytes:rate5m > 1e6)

      - alert: RdmaShareFell
        expr: |
          instance:sw_rdma_mount_rdma_share:ratio5m
          < quantile_over_time(0.9, instance:sw_rdma_mount_rdma_share:ratio5m[1d]) - 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: RDMA share fell
          description: "{{ $labels.instance }} reads only {{ $value | humanizePercentage }} by RDMA. `sw-rdma-ctl status` there says why."

      - alert: FilerDown
        expr: sw_rdma_mount_filer_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A mount reaches no filer
          description: "Programs on {{ $labels.instance }} wait, and then get EIO. Run `sw-rdma-ctl doctor` there."

      - alert: MountRequestStuck
        expr: sw_rdma_mount_oldest_request_seconds > 20
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A mount keeps programs waiting
          description: "`sw-rdma-ctl status` on {{ $labels.instance }} lists the requests, and `doctor` checks the cluster."

      - alert: MountTransfersFailing
        expr: sum by (job, instance) (increase(sw_rdma_mount_transfers_total{outcome=~"failed|expired"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Reads or writes have failed
          description: "The log of the mount on {{ $labels.instance }} names the files."

      - alert: ExporterWithoutListener
        expr: sw_rdma_exporter_listeners == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An exporter serves no RDMA
          description: "Its clients read by HTTP. Run `sw-rdma-ctl doctor` on {{ $labels.instance }}."

      - alert: ExporterShortOfRoom
        expr: |
          rate(sw_rdma_exporter_refusals_total{reason="busy"}[10m])
          / ignoring (reason) rate(sw_rdma_exporter_grant_seconds_count[10m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An exporter refuses reads for want of room
          description: "Raise --rdma.pin-budget on {{ $labels.instance }}."

      - alert: RecordsDropped
        expr: |
          increase(sw_rdma_mount_sink_dropped_total[10m]) > 0
          or increase(sw_rdma_exporter_sink_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Records are being dropped
          description: "The {{ $labels.sink }} of {{ $labels.instance }} is slow or dead."
