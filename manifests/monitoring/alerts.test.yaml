# For `promtool test rules`. All is well for an hour, and then everything goes wrong at once.
rule_files: [../chart/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="openstack-cloud-controller-manager", instance="a"}', values: 1+0x59 0+0x60}
      - {series: 'leader_election_master_status{job="openstack-cloud-controller-manager", instance="b"}', values: 0+0x120}
      - {series: 'leader_election_master_status{job="kube-scheduler"}', values: 1+0x120}
      - {series: 'openstack_ccm_dependency_up{dependency="nova"}', values: 1+0x20 0+0x5 1+0x32 0+0x60}
      - {series: 'openstack_ccm_dependency_up{dependency="neutron"}', values: 1+0x120}
      - {series: 'openstack_ccm_nodes{state="waiting", reason="NameConflict"}', values: 0+0x20 3+0x5 0+0x32 1+0x60}
      - {series: 'openstack_ccm_nodes{state="initialised", reason="Verified"}', values: 9+0x120}
      - {series: 'openstack_ccm_nodes{state="initialised", reason="NameConflict"}', values: 9+0x120}
      - {series: 'openstack_ccm_nodes{state="initialised", reason="InstanceMismatch"}', values: 0+0x59 1+0x60}
      - {series: 'openstack_ccm_nodes_kept{cause="keep_annotation"}', values: 1+0x120}
      - {series: 'openstack_ccm_nodes_kept{cause="too_many"}', values: 0+0x59 5+0x60}
      - {series: 'openstack_ccm_nodes_kept{cause="no_proof"}', values: 0+0x59 5+0x60}
      - {series: openstack_ccm_inventory_age_seconds, values: 0+60x59 7260+60x60}
      - {series: openstack_ccm_node_write_errors_total, values: 0+0x20 2+0x38 3+1x60}
      - {series: 'openstack_ccm_reload_failing{subject="cloud"}', values: 0+0x59 1+0x60}
      - {series: 'openstack_ccm_routes{state="foreign"}', values: 4+0x120}
      - {series: 'openstack_ccm_routes{state="failed"}', values: 0+0x20 2+0x5 0+0x32 1+0x60}
      - {series: 'openstack_ccm_load_balancers{state="ready"}', values: 4+0x120}
      - {series: 'openstack_ccm_load_balancers{state="failing"}', values: 0+0x20 2+0x10 0+0x27 1+0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname, dependency, reason, subject) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {value: 1, labels: '{alertname="OpenStackCCMNoLeader"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMDependencyDown", dependency="nova"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMNodesWaiting", reason="NameConflict"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMNodesInDoubt", reason="InstanceMismatch"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMDeletionsStopped"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMServersNotFound"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMInventoryStale"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMNodeWritesFailing"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMReloadFailing", subject="cloud"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMRoutesFailing"}'}
          - {value: 1, labels: '{alertname="OpenStackCCMLoadBalancersFailing"}'}
