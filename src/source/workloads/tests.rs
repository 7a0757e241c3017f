//! Listed workloads over fixture trees.

use tokio::sync::watch;

use super::*;
use crate::linux::fixture::Fixture;
use crate::model::{Nanos, PerfWindow};
use crate::source::cgroups::tests::arrivals;

struct Rig {
    fixture: Fixture,
    source: CgroupSource,
    workloads: Workloads,
    listings: watch::Sender<Option<Arc<Listing>>>,
}

impl Rig {
    fn new(layout: Layout, is_v2: bool) -> Self {
        let fixture = Fixture::new(is_v2);
        let (listings, receiver) = watch::channel(None);
        let source = CgroupSource::over(&fixture, &[], &[]);
        let workloads = Workloads::new(receiver, layout, String::new());
        Self { fixture, source, workloads, listings }
    }

    fn tell(&self, listing: Listing) {
        self.listings.send_replace(Some(Arc::new(Listing { cpus: Some(Cpus(8.0)), ..listing })));
    }

    fn sample(&mut self) -> Sample {
        let mut sample = Sample::default();
        self.workloads.read(&mut self.source, &mut sample);
        sample
    }
}

fn job() -> Workload {
    Workload::example("job", 1, Class::Revocable)
}

fn measured(second: f64) -> Workload {
    let mut reading = Reading::new(Slot(0), Time::from_secs(second));
    reading.cpu_time = Some(Nanos(7));
    reading.perf = Some(PerfWindow { cycles: Some(5), ..PerfWindow::default() });
    Workload { reading: Some(reading), ..job() }
}

fn spelled(form: &str) -> String {
    form.replace("UID", &Workload::uid(1)).replace("U_D", &Workload::uid(1).replace('-', "_"))
}

#[test]
fn a_pod_is_found_in_every_layout_of_the_kubelet() {
    for form in [
        "kubepods/podUID",
        "kubepods/burstable/podUID",
        "kubepods/besteffort/podUID",
        "kubepods.slice/kubepods-podU_D.slice",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-podU_D.slice",
        "kubelet/kubepods/besteffort/podUID",
        "system.slice/docker-0123456789abcdef0123456789abcdef.scope/kubepods/besteffort/podUID",
        "kubepods/kubepods/burstable/podUID",
    ] {
        for is_v2 in [false, true] {
            let (mut rig, id) = (Rig::new(Layout::Pods, is_v2), spelled(form));
            // A cluster within the pod, whose own pods are part of it.
            rig.fixture.populate(&format!("{id}/ctr/kubepods/pod{}", Workload::uid(2)), 10);
            rig.tell(Listing::of([job()]));
            let sample = rig.sample();
            assert_eq!(arrivals(&sample), [("job", Class::Revocable)], "{form}");
            assert_eq!(sample.readings[0].allocation, Some(Cpus(2.0)));
            assert_eq!(rig.source.revocable_in(Slot(0)).unwrap().id, id);
        }
    }
}

#[test]
fn containers_outside_their_pods_cgroup_are_parts_that_share_its_allocation() {
    let mut rig = Rig::new(Layout::Pods, true);
    let slice = spelled("kubepods-burstable-podU_D.slice");
    rig.fixture.create(&format!("kubepods.slice/kubepods-burstable.slice/{slice}"));
    for (pid, container) in [(10, "a".repeat(64)), (11, "b".repeat(64))] {
        let id = format!("system.slice/containerd.service/{slice}:cri-containerd:{container}");
        rig.fixture.populate(&id, pid);
    }
    rig.tell(Listing::of([job()]));
    let sample = rig.sample();
    assert_eq!(
        arrivals(&sample),
        [("job/aaaaaaaaaaaa", Class::Revocable), ("job/bbbbbbbbbbbb", Class::Revocable)]
    );
    assert!(sample.readings.iter().all(|reading| reading.allocation == Some(Cpus(1.0))));
    assert_eq!(rig.workloads.of(&sample.arrivals[1].executor), Some(&job()));
}

#[test]
fn a_name_alone_does_not_make_a_pod() {
    let mut rig = Rig::new(Layout::Pods, true);
    for form in
        ["batch/podUID", "user.slice/kubepods/podUID", "app-podU_D.slice", "kubepods/podium"]
    {
        rig.fixture.populate(&spelled(form), 10);
    }
    rig.tell(Listing::of([job()]));
    assert_eq!(arrivals(&rig.sample()), []);
}

#[test]
fn a_pod_is_protected_until_it_is_listed_and_again_when_its_label_goes() {
    let mut rig = Rig::new(Layout::Pods, true);
    rig.fixture.populate(&spelled("kubepods/podUID"), 10);
    let unheard = rig.sample();
    assert_eq!((arrivals(&unheard), unheard.node.unwrap().cpus), (vec![], None));
    rig.tell(Listing::of([]));
    assert_eq!(arrivals(&rig.sample()), [(&*spelled("podUID"), Class::Unmarked)]);
    for class in [Class::Revocable, Class::Production] {
        rig.tell(Listing::of([Workload::example("job", 1, class)]));
        let sample = rig.sample();
        assert_eq!((sample.departures.len(), arrivals(&sample)), (1, vec![("job", class)]));
        assert_eq!(rig.source.revocable_in(Slot(0)).is_some(), class == Class::Revocable);
    }
}

#[test]
fn a_cgroup_that_holds_the_sidecar_is_no_target_and_no_pod_can_claim_anothers() {
    let mut rig = Rig::new(Layout::Pods, true);
    rig.fixture.populate(&spelled("kubepods/podUID/ctr"), 10);
    let rivals = [0, 2].map(|digit| Workload {
        cgroup_key: job().cgroup_key,
        ..Workload::example("web", digit, Class::Production)
    });
    rig.tell(Listing::of(rivals.into_iter().chain([job()])));
    assert_eq!(arrivals(&rig.sample()), [("job", Class::Revocable)]);
    rig.fixture.place("self", &spelled("kubepods/podUID/ctr"));
    rig.tell(Listing::of([job()]));
    let sample = rig.sample();
    assert_eq!((sample.departures.len(), arrivals(&sample)), (1, vec![]));
}

#[test]
fn a_container_is_found_under_mesos_or_docker_and_keeps_the_agents_perf_window() {
    for form in ["mesos/UID", "docker/UID", "system.slice/docker-UID.scope"] {
        let mut rig = Rig::new(Layout::Containers, false);
        rig.fixture.populate(&spelled(form), 10);
        rig.fixture.populate(&format!("mesos/{}", Workload::uid(2)), 11);
        rig.tell(Listing::of([measured(1.0)]));
        let sample = rig.sample();
        assert_eq!(arrivals(&sample), [("job", Class::Revocable)], "{form}");
        let reading = &sample.readings[0];
        assert_eq!((reading.cpu_time, reading.perf.unwrap().cycles), (Some(Nanos(0)), Some(5)));

        rig.fixture.remove(&spelled(form));
        let sample = rig.sample();
        assert_eq!((sample.departures.len(), sample.arrivals.len()), (1, 0));
    }
}

#[test]
fn a_container_id_that_is_an_ordinary_name_claims_no_cgroup() {
    let mut rig = Rig::new(Layout::Containers, true);
    rig.fixture.populate("docker", 10);
    rig.tell(Listing::of([Workload { cgroup_key: "docker".into(), ..measured(1.0) }]));
    assert_eq!(rig.sample().arrivals.len(), 1);
    assert_eq!(rig.source.revocable_in(Slot(0)), None);
}

#[test]
fn without_a_cgroup_each_of_the_agents_readings_counts_once() {
    for has_freezer in [false, true] {
        let mut rig = Rig::new(Layout::Containers, false);
        if has_freezer {
            rig.fixture.mount(&["cgroup cgroup rw,freezer"]);
            rig.fixture.populate(&spelled("mesos/UID"), 10);
            rig.source = CgroupSource::over(&rig.fixture, &[], &[]);
        }
        let times = [1.0, 1.0, 2.0].map(|second| {
            rig.tell(Listing::of([measured(second)]));
            rig.sample().readings.first().and_then(|reading| reading.time).map(Time::as_secs)
        });
        assert_eq!(times, [Some(1.0), None, Some(2.0)]);
        assert_eq!(rig.sample().readings, []);
        assert_eq!(rig.source.revocable_in(Slot(0)).is_some(), has_freezer);
    }
}

#[test]
fn while_data_is_missing_nobody_departs_and_the_node_has_no_size() {
    let mut rig = Rig::new(Layout::Containers, true);
    rig.tell(Listing::of([measured(1.0)]));
    assert_eq!(rig.sample().node.unwrap().cpus, Some(Cpus(8.0)));
    let unread = Workload { reading: Some(Reading::default()), ..job() };
    rig.tell(Listing { has_data: false, ..Listing::of([unread]) });
    let sample = rig.sample();
    assert_eq!((sample.departures.len(), sample.node.unwrap().cpus), (0, None));
    assert_eq!((sample.readings[0].time, sample.readings[0].allocation), (None, Some(Cpus(2.0))));
}

#[test]
fn neither_a_bystander_nor_the_sidecars_own_pod_is_an_executor_and_the_node_still_has_a_size() {
    let mut rig = Rig::new(Layout::Pods, true);
    let [mut idle, own] = [1, 2].map(|digit| Workload::example("pod", digit, Class::Production));
    idle.pod.is_bystander = true;
    rig.fixture.populate(&spelled("kubepods/besteffort/podUID/ctr"), 10);
    let home = format!("kubepods/burstable/pod{}/ctr", Workload::uid(2));
    rig.fixture.populate(&home, 11);
    rig.fixture.place("self", &home);
    rig.tell(Listing { has_data: false, ..Listing::of([idle, own]) });
    let sample = rig.sample();
    assert_eq!((arrivals(&sample), sample.node.unwrap().cpus), (vec![], Some(Cpus(8.0))));
}

#[test]
fn a_revocable_pod_is_no_executor_while_it_is_first_created_unless_that_is_drawn_out() {
    for is_drawn_out in [false, true] {
        let (mut rig, mut starting) = (Rig::new(Layout::Pods, true), job());
        starting.pod.is_starting = true;
        rig.fixture.populate(&spelled("kubepods/podUID"), 10);
        rig.tell(Listing::of([starting.clone()]));
        assert_eq!(arrivals(&rig.sample()), []);
        match is_drawn_out {
            true => {
                rig.workloads.created_by.values_mut().for_each(|it| *it = Some(Time::default()))
            }
            false => rig.tell(Listing::of([job()])),
        }
        assert_eq!(arrivals(&rig.sample()), [("job", Class::Revocable)]);
        rig.tell(Listing::of([starting]));
        assert_eq!(rig.sample().departures, []);
    }
}

#[test]
fn the_pool_is_what_the_node_states_within_the_limit_of_all_pods_and_pinned_cores_are_found() {
    use crate::model::{Allocatable, Bytes};
    let mut rig = Rig::new(Layout::Pods, true);
    rig.fixture.set_proc(
        "stat",
        &format!(
            "cpu {0}cpu0 {0}cpu1 {0}cpu2 {0}cpu3 {0}ctxt 1\nbtime 1\nprocesses 1",
            "1 1 1 1\n"
        ),
    );
    let stated =
        Allocatable { cpus: Some(Cpus(3.5)), memory: Some(Bytes(1200)), ..Allocatable::default() };
    rig.workloads.share(watch::channel(stated).1);
    let (mut pinned, pod) =
        (Workload::example("db", 1, Class::Production), spelled("kubepods/podUID"));
    pinned.pod.whole_cpus = 2;
    rig.fixture.populate(&format!("{pod}/main"), 10);
    for (id, file, text) in [
        ("", "cgroup.controllers", "cpu cpuset memory"),
        ("kubepods", "memory.max", "1000"),
        ("kubepods", "memory.current", "700"),
        ("kubepods", "memory.stat", "active_file 60\ninactive_file 40"),
        (&pod, "cpuset.cpus", ""),
    ] {
        rig.fixture.set(id, file, text);
    }
    rig.source = CgroupSource::over(&rig.fixture, &[], &[]);
    rig.tell(Listing::of([pinned]));
    for (cpus, exclusive) in [("0-3", vec![]), ("2-3", vec![(Slot(0), Cpus(2.0))])] {
        rig.fixture.set(&format!("{pod}/main"), "cpuset.cpus", cpus);
        rig.source.retire(&pod);
        let sample = rig.sample();
        let (memory, memory_used) = (Some(Bytes(1000)), Some(Bytes(600)));
        assert_eq!(
            sample.allocatable,
            Some(Allocatable { cpus: Some(Cpus(3.5)), exclusive, memory, memory_used })
        );
        let limits =
            Vec::from_iter(sample.memory_limits.iter().map(|it| (&*it.cgroup, it.available)));
        assert_eq!(limits, [("/kubepods", Bytes(400))]);
    }
}
