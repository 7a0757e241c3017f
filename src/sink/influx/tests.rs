use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::backlog::Backlog;
use super::*;
use crate::model::{Action, Bytes, Correction, Cpus, ExecutorId, Slot};
use crate::pipeline::{Keys, Raw, Settings, Value};
use crate::sink::snapshot::testing::{Node, slowed};

fn lines(node: &mut Node, since: f64) -> Vec<String> {
    points(&node.snapshot(), Time::from_secs(since)).map(|point| point.line("n 1")).collect()
}

#[test]
fn a_value_is_written_once_at_the_time_of_its_reading() {
    let mut node = Node::with("web");
    node.step(1.0, Some(64));
    node.step(2.0, None);
    let memory = "memory,class=production,executorId=web,node=n\\ 1 value=64 1000000000\n";
    let cpu_time = "cpu_time,class=production,executorId=web,node=n\\ 1 value=1 2000000000\n";
    assert_eq!(lines(&mut node, 0.0), [memory, cpu_time]);
    assert_eq!(lines(&mut node, 1.0), [cpu_time]);
}

#[test]
fn a_slowdown_is_written_with_its_interval_and_its_budget() {
    let lines = Vec::from_iter(points(&slowed(), Time::default()).map(|point| point.line("")));
    let wanted =
        [("", 0.25), ("_low", 0.125), ("_high", 0.5), ("_budget", 0.05)].map(|(part, value)| {
            format!(
                "slowdown{part}_ratio,class=production,executorId=web value={value} 3000000000\n"
            )
        });
    assert!(lines.ends_with(&wanted), "{lines:?}");
}

#[test]
fn no_name_or_reason_can_end_its_tag_its_field_or_its_line() {
    let correction = Correction {
        repeat: false,
        probe: false,
        action: Action::Throttle { cpus: Cpus(0.25) },
        target: ExecutorId::new(Some(""), "a\\x2db,c=d\\ e\n\\"),
        slot: Slot(0),
        reason: "\"so\"\n\\".into(),
        strategy: None,
        evidence: None,
    };
    let decision = Decision { correction, time: Time::from_secs(1.5), is_enforcing: true };
    let wanted = r#"correction,action=throttle,executorId=a\x2db\,c\=d\x5c\ e\n\x5c enforcing=true,cpus=0.25,reason="\"so\"\\n\\" 1500000000"#;
    assert_eq!(decision.line(""), format!("{wanted}\n"));
}

#[test]
fn a_full_backlog_drops_its_oldest_points_and_counts_them() {
    let mut backlog = Backlog::default();
    let dropped: u64 = (0..1000).map(|n| backlog.push(&format!("{n:09}\n"), Bytes(400))).sum();
    let batches: Vec<_> = std::iter::from_fn(|| backlog.take_oldest()).collect();
    assert_eq!(batches.iter().map(|batch| batch.points).collect::<Vec<_>>(), [10; 4]);
    assert_eq!((dropped, &batches[0].lines[..9]), (960, "000000960"));
}

struct OnlyUrl(String);

impl Keys for OnlyUrl {
    fn take<T: Value>(&mut self, key: &'static str, _: bool) -> Option<T> {
        T::parse(&Raw::Text(self.0.clone())).filter(|_| key == "url")
    }
}

/// Answers one write, and gives the seconds of its points.
async fn answer(server: &TcpListener, status: u16) -> Vec<String> {
    let (mut socket, _) = server.accept().await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"000\n") {
        assert_ne!(socket.read_buf(&mut request).await.unwrap(), 0);
    }
    socket
        .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").as_bytes())
        .await
        .unwrap();
    // The client hangs up once it has the answer.
    let _ = socket.read_u8().await;
    let request = String::from_utf8(request).unwrap();
    assert!(request.starts_with("POST /write?db=slackwater "), "{request}");
    let seconds = |line: &str| Some(line.rsplit(' ').next()?.strip_suffix("000000000")?.into());
    request.lines().filter_map(seconds).collect()
}

#[tokio::test]
async fn an_outage_is_waited_out_but_points_that_are_refused_are_dropped() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let (mut sink, task) =
        InfluxSink::new("it".into(), InfluxSettings::read(&mut OnlyUrl(url)).unwrap(), false);
    let (task, counts, mut node) = (tokio::spawn(task), sink.counts.clone(), Node::with("web"));
    for (second, status, wanted) in
        [(1, 503, &["1"][..]), (2, 204, &["1", "2"]), (3, 400, &["3"]), (4, 204, &["4"])]
    {
        node.step(second.into(), None);
        sink.export(&node.snapshot().into());
        assert_eq!(answer(&server, status).await, wanted);
    }
    drop(sink);
    task.await.unwrap();
    assert_eq!(counts.delivery(), Delivery { written: 3, dropped: 1 });
}
