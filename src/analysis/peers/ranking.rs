//! Ranks the peers that have one figure in common.

use super::{MOST_EXECUTIONS, Rank, USUAL_LIMIT};
use crate::analysis::noise::{LARGE_GAP, LARGE_SCORE, Noise, exceeds, is_rounding};
use crate::model::{Better, Metric, Stat};

/// Most peers are named only if they are so far behind the best.
const MAJORITY_LIMIT: f64 = 0.15;
/// Fewer peers than this say too little of their scatter.
const ENOUGH_FOR_SCATTER: usize = 6;
/// However widely peers differ, that excuses no more than noise of this size would.
const WIDEST_SCATTER: f64 = 0.05;
/// A gap of so many standard deviations is worth more executions.
const HINT_SCORE: f64 = 1.5;
/// A median that is so many standard errors away needs no more, however few executions show the noise.
const PLAIN_SCORE: f64 = 30.0;
/// How much of a gap one or two executions are sure to show.
const SHOWN_SHARE: f64 = 0.75;
/// Peers that scatter by so many times the noise of measuring differ for good.
const LASTING_SCATTER: f64 = 8.0;
/// The median of fewer executions is moved by a single wild one.
const ENOUGH_FOR_MEDIAN: usize = 3;

/// One peer's figure.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    median: f64,
    executions: &'a [f64],
}

impl<'a> Peer<'a> {
    pub fn new(executions: &'a [f64]) -> Option<Peer<'a>> {
        Some(Peer { median: Stat::Median.of(executions)?, executions })
    }
}

/// How one metric of a table is judged.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub metric: &'a Metric,
    pub within: Option<f64>,
    /// The noise of one execution, as the whole table shows it.
    pub noise: Option<Noise>,
    /// How many figures noise has had a go at.
    pub figures: usize,
    /// A smaller gap that is not named is not measured again either.
    pub least_hint: f64,
}

/// What the peers of one group are held against.
pub struct Standard<'a> {
    rules: &'a Rules<'a>,
    /// The peer in the middle. Of two in the middle it is the better.
    middle: Peer<'a>,
    /// The middle one of the peers that are far ahead of `middle`, if there are any.
    leader: Option<Peer<'a>>,
    peers: usize,
    /// The noise of one execution.
    noise: Option<Noise>,
    /// How much the peers' figures differ, by noise or for good.
    scatter: Option<Noise>,
}

impl Rules<'_> {
    pub fn standard<'a>(&'a self, mut peers: Vec<Peer<'a>>) -> Option<Standard<'a>> {
        peers.sort_by(|a, b| a.median.total_cmp(&b.median));
        if self.metric.better == Some(Better::Higher) {
            peers.reverse();
        }
        let middle = peers.len().checked_sub(1)? / 2;
        let repeats = Noise::from_repeats(peers.iter().map(|peer| peer.executions));
        let mut standard = Standard {
            rules: self,
            middle: peers[middle],
            leader: None,
            peers: peers.len(),
            noise: Noise::largest([self.noise, repeats]),
            scatter: scatter(&peers, middle),
        };
        let limit = self.within.unwrap_or(0.0).max(MAJORITY_LIMIT);
        let is_leading = |peer: &&Peer| {
            let lead = standard.lead(peer);
            exceeds(lead, limit) && standard.is_beyond_noise(lead, peer)
        };
        let leaders = Vec::from_iter(peers[..middle].iter().filter(is_leading));
        standard.leader = leaders.get(leaders.len().saturating_sub(1) / 2).map(|peer| **peer);
        Some(standard)
    }
}

/// The better half is looked at by itself too, as all of the worse half may be faulty.
fn scatter(peers: &[Peer], middle: usize) -> Option<Noise> {
    if peers.len() < ENOUGH_FOR_SCATTER {
        return None;
    }
    let distance = |peer: &Peer| peer.median / peers[middle].median - 1.0;
    let (better, worse) = (&peers[..middle], &peers[middle + 1..]);
    let in_all = Noise::from_distances(better.iter().chain(worse).map(distance))?;
    let in_better = Noise::from_distances(better.iter().map(distance))?;
    Some(Noise {
        deviation: in_all.deviation.min(in_better.deviation).min(WIDEST_SCATTER),
        ..in_all
    })
}

impl Standard<'_> {
    pub fn usual(&self) -> f64 {
        self.leader.unwrap_or(self.middle).median
    }

    /// A peer's rank, and whether more executions could change what it means.
    pub fn rank(&self, peer: &Peer) -> (Rank, bool) {
        let Rules { metric, within, least_hint, .. } = *self.rules;
        let mut gap = metric.shortfall(peer.median, self.usual());
        if within.is_none() && is_rounding(peer.median, self.usual()) {
            gap = 0.0;
        }
        let limit = within.unwrap_or(USUAL_LIMIT);
        if exceeds(gap, limit) && (within.is_some() || self.is_beyond_noise(gap, peer)) {
            return (Rank::Behind, !self.is_settled(gap, peer));
        } else if gap > 0.0 {
            // Few executions can also make a gap look smaller than it is.
            let has_few = peer.executions.len() < ENOUGH_FOR_MEDIAN;
            let least = if has_few { least_hint * SHOWN_SHARE } else { least_hint };
            let is_hint = within.is_none() && gap > least && self.is_hint(gap, peer);
            return (Rank::Level, is_hint && self.can_get_clearer(peer));
        }
        let lead = self.lead(peer);
        if exceeds(lead, USUAL_LIMIT) && self.is_beyond_noise(lead, peer) {
            let rank = if self.leader.is_none() { Rank::Ahead } else { Rank::Level };
            return (rank, lead > MAJORITY_LIMIT && !self.is_settled(lead, peer));
        }
        (
            Rank::Level,
            lead > MAJORITY_LIMIT && self.is_hint(lead, peer) && self.can_get_clearer(peer),
        )
    }

    /// By how much the peer in the middle is worse than this one.
    fn lead(&self, peer: &Peer) -> f64 {
        let metric = self.rules.metric;
        if metric.better.is_none() || is_rounding(self.middle.median, peer.median) {
            return 0.0;
        }
        metric.shortfall(self.middle.median, peer.median)
    }

    /// The noise in a peer's gap that more executions would lessen.
    fn noise_of_measuring(&self, peer: &Peer) -> Option<Noise> {
        let own = self.noise?.in_median(peer.executions.len());
        let of_one = self.noise?.in_median(self.middle.executions.len());
        let of_middle = of_one.in_median(self.peers.saturating_sub(1).max(1));
        Some(Noise { deviation: own.deviation.hypot(of_middle.deviation), ..own })
    }

    fn whole_noise(&self, peer: &Peer) -> Option<Noise> {
        Noise::largest([self.noise_of_measuring(peer), self.scatter])
    }

    fn is_beyond_noise(&self, gap: f64, peer: &Peer) -> bool {
        let Some(noise) = self.whole_noise(peer) else { return !exceeds(LARGE_GAP, gap) };
        // Among very many figures, noise alone reaches further.
        let reach = (2.0 * (self.rules.figures as f64).ln()).sqrt() + 1.5;
        noise.score(gap) >= reach.max(LARGE_SCORE) || noise.rules_out(gap, self.rules.figures)
    }

    fn is_hint(&self, gap: f64, peer: &Peer) -> bool {
        self.whole_noise(peer).is_none_or(|noise| noise.score(gap) > HINT_SCORE)
    }

    /// Whether further executions could lessen the noise that hides a gap.
    fn can_get_clearer(&self, peer: &Peer) -> bool {
        let both = self.scatter.zip(self.noise_of_measuring(peer));
        peer.executions.len() < MOST_EXECUTIONS
            && both.is_none_or(|(scatter, noise)| {
                scatter.deviation < LASTING_SCATTER * noise.deviation
            })
    }

    /// Whether the gap would stay in further executions, even if the noise has heavy tails.
    fn is_settled(&self, gap: f64, peer: &Peer) -> bool {
        let executions = peer.executions.len();
        let noise = match executions {
            MOST_EXECUTIONS.. => return true,
            ENOUGH_FOR_MEDIAN.. => self.noise_of_measuring(peer),
            // Only the peers can show that this very row is not a noisy one.
            _ => self.scatter.and(self.whole_noise(peer)),
        };
        noise.is_some_and(|noise| {
            executions >= ENOUGH_FOR_MEDIAN && noise.score(gap) >= PLAIN_SCORE
                || noise.with_heavy_tails(executions).rules_out(gap, self.rules.figures)
        })
    }
}
