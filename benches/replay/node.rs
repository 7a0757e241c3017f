//! A made-up Mesos agent: tasks come and go, and now and then a service's IPC falls for a while.

const FRAMEWORK: &str = "8b4e6d80-0271-4be0-9f08-0aeff7f0d751";
const HERTZ: f64 = 2.6e9;
/// A revocable task lives for about this many samples.
const LIFE: u32 = 600;

pub(crate) struct Executor {
    pub(crate) is_revocable: bool,
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) framework: String,
    pub(crate) container: String,
    pub(crate) cpus: f64,
    pub(crate) timestamp: f64,
    pub(crate) user_secs: f64,
    pub(crate) system_secs: f64,
    pub(crate) throttled_secs: f64,
    pub(crate) periods: u64,
    pub(crate) rss: u64,
    pub(crate) cycles: u64,
    pub(crate) instructions: u64,
}

impl Executor {
    fn start(number: usize, rng: &mut fastrand::Rng) -> Self {
        let is_revocable = number % 4 == 3;
        let name = format!("{}-{number}", if is_revocable { "batch" } else { "service" });
        let mut uuid = || uuid::Uuid::from_u128(rng.u128(..));
        Self {
            is_revocable,
            id: format!("{name}.{}", uuid()),
            framework: format!("{FRAMEWORK}-{:04}", number % 4),
            container: uuid().to_string(),
            name,
            cpus: [0.6, 1.1, 2.1][number % 3],
            timestamp: 0.0,
            user_secs: 0.0,
            system_secs: 0.0,
            throttled_secs: 0.0,
            periods: 0,
            rss: 0,
            cycles: 0,
            instructions: 0,
        }
    }
}

pub(crate) struct Node {
    pub(crate) executors: Vec<Executor>,
    /// Whether somebody arrived in this sample.
    pub(crate) has_newcomer: bool,
    pub(crate) second: u32,
    rng: fastrand::Rng,
}

impl Node {
    pub(crate) fn new(executors: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let executors = (0..executors).map(|number| Executor::start(number, &mut rng)).collect();
        Self { executors, has_newcomer: true, second: 0, rng }
    }

    pub(crate) fn cpus(&self) -> usize {
        2 * self.executors.len()
    }

    /// Moves on by a second.
    pub(crate) fn advance(&mut self) {
        self.has_newcomer = self.second == 0;
        self.second += 1;
        let rng = &mut self.rng;
        for (number, it) in self.executors.iter_mut().enumerate() {
            if it.is_revocable && rng.u32(..LIFE) == 0 {
                (*it, self.has_newcomer) = (Executor::start(number, rng), true);
            }
            let used = it.cpus * (0.5 + 0.2 * rng.f64());
            let is_harmed = number == 0 && self.second % 300 >= 280;
            let ipc = (if is_harmed { 0.7 } else { 1.4 }) * (0.98 + 0.04 * rng.f64());
            it.timestamp = 1.7e9 + f64::from(self.second) + 0.01 * rng.f64();
            it.user_secs += 0.9 * used;
            it.system_secs += 0.1 * used;
            it.throttled_secs += if rng.u32(..20) == 0 { 0.05 * rng.f64() } else { 0.0 };
            it.periods += 10;
            it.rss = 4096 * rng.u64(100_000..150_000);
            (it.cycles, it.instructions) = ((used * HERTZ) as u64, (used * HERTZ * ipc) as u64);
        }
    }
}
