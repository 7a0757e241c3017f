//! Chooses the groups to let go, so that n suspects cost about log n probes.
//!
//! Everybody who is not cleared stays held, apart from the group on trial. So a probe of an innocent
//! group costs the victim nothing, and a second antagonist cannot hide behind the first.

use crate::pipeline::Subject;

/// A group takes in more than half of the suspects only while its share of the suspicion is below this.
const UNLIKELY: f64 = 0.35;

/// A suspect, and how suspicious it is.
pub(super) type Ranked = (Subject, f64);

/// Every list has the most suspicious first.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// One of these is thought to be guilty.
    pool: Vec<Ranked>,
    /// Nothing is known of these.
    waiting: Vec<Ranked>,
    /// The search has come down to each of these.
    accused: Vec<Subject>,
    on_trial: Vec<Ranked>,
}

impl Search {
    /// Where it is in doubt that anybody is guilty, the first group is everybody.
    pub(super) fn new(suspects: Vec<Ranked>, is_in_doubt: bool) -> Self {
        if is_in_doubt {
            Self { waiting: suspects, ..Self::default() }
        } else {
            Self { pool: suspects, ..Self::default() }
        }
    }

    /// Those who are held whenever they are not on trial.
    pub(super) fn others(&self) -> impl Iterator<Item = Subject> {
        let unsorted = self.pool.iter().chain(&self.waiting).map(|suspect| suspect.0);
        unsorted.chain(self.accused.iter().copied())
    }

    pub(super) fn on_trial(&self) -> impl ExactSizeIterator<Item = Subject> {
        self.on_trial.iter().map(|suspect| suspect.0)
    }

    pub(super) fn is_over(&self) -> bool {
        self.others().next().is_none() && self.on_trial.is_empty()
    }

    /// Whether only the accused are left, so that waiting costs the innocent nothing.
    pub(super) fn is_confirming(&self) -> bool {
        self.pool.len() + self.on_trial.len() <= 1 && self.waiting.is_empty()
    }

    /// Puts the next group on trial, unless the last one still awaits a verdict.
    pub(super) fn choose(&mut self) {
        if !self.on_trial.is_empty() {
            return;
        }
        if let [(last, _)] = self.pool[..] {
            self.accused.push(last);
            self.pool.clear();
        }
        self.on_trial = if !self.pool.is_empty() {
            self.pool.split_off(likeliest(&self.pool))
        } else if !self.waiting.is_empty() {
            std::mem::take(&mut self.waiting)
        } else {
            self.accused.pop().map(|accused| (accused, 1.0)).into_iter().collect()
        };
    }

    /// The harm came back with the group on trial.
    pub(super) fn incriminate(&mut self) {
        self.waiting.append(&mut self.pool);
        self.waiting.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.pool = std::mem::take(&mut self.on_trial);
    }

    /// It did not.
    pub(super) fn clear(&mut self) {
        self.on_trial.clear();
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Subject) -> bool) {
        for list in [&mut self.pool, &mut self.waiting, &mut self.on_trial] {
            list.retain(|suspect| keep(suspect.0));
        }
        self.accused.retain(|&accused| keep(accused));
    }
}

/// How many of two or more suspects stay held: at most half, and fewer if they stand out.
fn likeliest(pool: &[Ranked]) -> usize {
    let total: f64 = pool.iter().map(|suspect| suspect.1).sum();
    let mut held = 0.0;
    let is_too_few = |suspect: &&Ranked| {
        let is_too_few = held < (1.0 - UNLIKELY) * total;
        held += suspect.1;
        is_too_few
    };
    pool.iter().take_while(is_too_few).count().clamp(1, pool.len().div_ceil(2))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Slot;

    fn subject(index: u16) -> Subject {
        Subject::new(Slot(index), 1)
    }

    /// Gives the accused, and the probes that it took to come down to them.
    fn search(weights: &[f64], guilty: &[u16]) -> (Vec<Subject>, u32) {
        let suspects = (0..).zip(weights).map(|(index, weight)| (subject(index), *weight));
        let (mut search, mut probes) = (Search::new(suspects.collect(), false), 0);
        while !search.is_confirming() {
            search.choose();
            probes += 1;
            if search.on_trial().any(|it| guilty.iter().any(|&index| subject(index) == it)) {
                search.incriminate();
            } else {
                search.clear();
            }
        }
        let mut accused: Vec<_> = search.others().collect();
        accused.sort_by_key(|accused| accused.index());
        (accused, probes)
    }

    #[test]
    fn one_of_64_is_found_in_at_most_seven_probes() {
        for guilty in 0..64 {
            let (accused, probes) = search(&[1.0; 64], &[guilty]);
            assert!(accused == [subject(guilty)] && probes <= 7, "{guilty}: {probes}");
        }
    }

    #[test]
    fn every_pair_is_found() {
        for (first, second) in (0..8).flat_map(|a| (a + 1..8).map(move |b| (a, b))) {
            assert_eq!(search(&[1.0; 8], &[first, second]).0, [subject(first), subject(second)]);
        }
    }

    #[test]
    fn a_suspect_who_stands_out_costs_one_probe_and_a_wrong_lead_one_more() {
        let weights = [[100.0].as_slice(), &[1.0; 16]].concat();
        assert_eq!(search(&weights, &[0]), (vec![subject(0)], 1));
        assert_eq!(search(&weights, &[16]), (vec![subject(16)], 6));
    }
}
