groups:
  - name: openstack-cloud-controller-manager
    rules:
      - alert: OpenStackCCMNoLeader
        expr: absent(leader_election_master_status{job="openstack-cloud-controller-manager"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is leading, or none can be scraped. New Nodes are not initialised.
      - alert: OpenStackCCMDependencyDown
        expr: min by (dependency) (openstack_ccm_dependency_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dependency }} is failing. The log gives the cause."
      - alert: OpenStackCCMNodesWaiting
        expr: sum by (reason) (openstack_ccm_nodes{state="waiting"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes are not initialised, for {{ $labels.reason }}. See their CloudIdentity condition."
      - alert: OpenStackCCMNodesInDoubt
        expr: sum by (reason) (openstack_ccm_nodes{state="initialised", reason!~"Verified|NameConflict|None"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Initialised Nodes report {{ $labels.reason }}. See their CloudIdentity condition."
      - alert: OpenStackCCMDeletionsStopped
        expr: sum(openstack_ccm_nodes_kept{cause="too_many"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over a fifth of the servers are missing with no record of a deletion. Their Nodes are kept.
      - alert: OpenStackCCMServersNotFound
        expr: sum(openstack_ccm_nodes_kept{cause="no_proof"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nodes name servers that were never seen in this project. Check the credentials and region.
      - alert: OpenStackCCMInventoryStale
        expr: max(openstack_ccm_inventory_age_seconds) > 2 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A server has not been read for two hours. Its Node's labels may be out of date.
      - alert: OpenStackCCMNodeWritesFailing
        expr: sum(rate(openstack_ccm_node_write_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writes to Nodes keep failing. Check the log, RBAC and admission webhooks.
      - alert: OpenStackCCMRoutesFailing
        expr: sum(openstack_ccm_routes{state="failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pod CIDRs lack a route or an address pair. See the Nodes' FailedToCreateRoute events.
      - alert: OpenStackCCMLoadBalancersFailing
        expr: sum(openstack_ccm_load_balancers{state="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: LoadBalancer Services are not as they ask to be. See their events.
      - alert: OpenStackCCMReloadFailing
        expr: max by (subject) (openstack_ccm_reload_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The changed {{ $labels.subject }} settings do not work. Correct them before the pod restarts."
