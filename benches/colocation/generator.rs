//! The open-loop load generator.

use std::io::{BufRead, BufReader, Write};
use std::thread;
use std::time::{Duration, Instant};

use crate::cores::{Cores, Urgency};
use crate::redis::Redis;

pub(crate) struct Request {
    /// When it was to be sent, since the start.
    pub(crate) due: Duration,
    /// How late it was sent: the generator's own part in the latency.
    pub(crate) lag: Duration,
    /// From when it was due, so that a stall counts against every request that it holds up.
    pub(crate) latency: Duration,
}

/// Sends a request at each arrival, whether or not the earlier ones have been answered.
pub(crate) fn drive(
    redis: &Redis,
    cores: Cores,
    start: Instant,
    arrivals: &[Duration],
    mut on_reply: impl FnMut(Duration) + Send,
) -> Vec<Request> {
    let connection = redis.connect();
    let send = || -> Vec<Duration> {
        cores.claim_other(Urgency::Generator);
        let requests = redis.requests();
        let send_one = |(&due, request): (&Duration, &String)| {
            sleep_until(start + due);
            let lag = (start + due).elapsed();
            (&connection).write_all(request.as_bytes()).expect("to send a request");
            lag
        };
        arrivals.iter().zip(requests.iter().cycle()).map(send_one).collect()
    };
    let receive = || -> Vec<Duration> {
        cores.claim_other(Urgency::Generator);
        let (mut replies, mut reply, expected) =
            (BufReader::new(&connection), String::new(), redis.reply());
        // One connection answers in order, so the nth reply is to the nth request.
        let receive_one = |&due: &Duration| {
            reply.clear();
            replies.read_line(&mut reply).expect("a reply from Redis");
            let latency = (start + due).elapsed();
            assert_eq!(reply, expected, "the benchmark needs Redis 7 or later, and alive");
            on_reply(latency);
            latency
        };
        arrivals.iter().map(receive_one).collect()
    };
    let (lags, latencies) = thread::scope(|scope| {
        let (sender, receiver) = (scope.spawn(send), scope.spawn(receive));
        (sender.join().expect("the sender"), receiver.join().expect("the receiver"))
    });
    let timings = arrivals.iter().zip(lags).zip(latencies);
    timings.map(|((&due, lag), latency)| Request { due, lag, latency }).collect()
}

pub(crate) fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}
