//! Leads the rounds of the steps whose hosts are chosen as the run goes. This only decides; the head does
//! the talking.

use std::collections::BTreeMap;

use crate::analysis::search::{self, Knowledge, NextRound};
use crate::exec::{ChosenGroup, Instruction, InstructionKind, Searching};
use crate::hostlist::brief;
use crate::model::{Event, Grouping, HostGroup, Run, Search, SearchRound};
use crate::text::{count, shorten};

/// The positions of a step's recipe and of the step.
pub type Rank = (Option<usize>, usize);

#[derive(Default)]
pub struct Searches {
    /// The head's record, as far as it is of searches.
    run: Run,
    /// The hosts that wait for a group.
    waiting: BTreeMap<usize, (Rank, Searching)>,
    /// The round that goes on, and the step that it is of.
    current: Option<(Rank, SearchRound)>,
    news: Vec<News>,
    /// The run is being stopped, so the round that goes on is not whole.
    pub is_stopped: bool,
}

pub enum News {
    ForRecord(Box<Event>),
    ForUser(String),
}

impl Searches {
    /// A run that is resumed has rounds already.
    pub fn new(Run { options, topology, searches, .. }: &Run) -> Searches {
        let (options, topology, searches) = (options.clone(), topology.clone(), searches.clone());
        Searches {
            run: Run { options, topology, searches, ..Run::default() },
            ..Searches::default()
        }
    }

    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    fn record(&mut self, event: impl Fn() -> Event) {
        self.run.apply(event());
        self.news.push(News::ForRecord(Box::new(event())));
    }

    pub fn note_switches(&mut self, host: &str, switches: Vec<String>) {
        let mut position = self.run.topology.get(host).cloned().unwrap_or_default();
        if position.switches != switches {
            position.switches = switches;
            self.record(|| Event::Position { host: host.to_owned(), position: position.clone() });
        }
    }

    pub fn arrive(&mut self, host: usize, name: &str, rank: Rank, mut searching: Searching) {
        let known = self.run.topology.get(name);
        let mut position = known.cloned().unwrap_or_default();
        position.clique = searching.clique.clone().or(position.clique);
        position.gpu_model = searching.gpu_model.clone();
        if known != Some(&position) {
            self.record(|| Event::Position { host: name.to_owned(), position: position.clone() });
        }
        if let Some((_, round)) = &mut self.current {
            round.trials.extend(searching.trial.take());
        }
        self.waiting.insert(host, (rank, searching));
    }

    pub fn leave(&mut self, host: usize) {
        self.waiting.remove(&host);
    }

    pub fn count_waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The first of the steps at which hosts wait.
    pub fn earliest(&self) -> Option<Rank> {
        self.waiting.values().map(|(rank, _)| *rank).min()
    }

    /// Once no host is at work any more: ends the round that has gone on at this step, and starts the next.
    pub fn advance(&mut self, rank: Rank, names: &[String]) -> Vec<(usize, Instruction)> {
        let here = self.waiting.iter().filter(|(_, (own, _))| *own == rank);
        let Some((_, (_, step))) = here.clone().next().filter(|_| !self.is_stopped) else {
            return Vec::new();
        };
        let (step, hosts) = (step.clone(), Vec::from_iter(here.map(|(host, _)| *host)));
        let number = self.close_round(rank, &step) + 1;
        let present = Vec::from_iter(hosts.iter().map(|host| names[*host].clone()));
        let instruct =
            |group| Instruction { rendezvous: step.name(), kind: InstructionKind::Group(group) };
        let Some(NextRound { purpose, suspects, groups }) = self.choose(&step, present) else {
            self.waiting.retain(|_, (own, _)| *own != rank);
            return hosts.into_iter().map(|host| (host, instruct(None))).collect();
        };

        let mut line = match step.grouping {
            Grouping::Search => {
                format!("round {number}, {} of {purpose}", count(groups.len(), "pair"))
            }
            Grouping::Good => format!("{purpose}, {}", shorten(&brief(groups[0].names()), 200)),
        };
        if !suspects.is_empty() {
            let names = brief(suspects.iter().map(String::as_str));
            line += &format!("; suspects: {}", shorten(&names, 200));
        }
        self.news.push(News::ForUser(format!("{}: {line}", step.step)));
        let round = SearchRound { purpose: purpose.to_owned(), suspects, trials: Vec::new() };
        self.current = Some((rank, round));

        // A host that sits this round out goes on waiting.
        let by_name =
            BTreeMap::from_iter(hosts.into_iter().map(|host| (names[host].as_str(), host)));
        let mut instructions = Vec::new();
        for group in &groups {
            for host in group.names().map(|name| by_name[name]) {
                self.waiting.remove(&host);
                let chosen = ChosenGroup { round: number, hosts: group.clone() };
                instructions.push((host, instruct(Some(chosen))));
            }
        }
        instructions
    }

    /// Gives the number of rounds that the step has had.
    fn close_round(&mut self, rank: Rank, at: &Searching) -> usize {
        let Searching { recipe, step, grouping, .. } = at.clone();
        if self.run.search(&recipe, &step).is_none() {
            let (recipe, step, within) = (recipe.clone(), step.clone(), at.within);
            let search = Search { recipe, step, grouping, within, rounds: Vec::new() };
            self.record(|| Event::Search(search.clone()));
        }
        if let Some((_, mut round)) = self.current.take().filter(|(own, _)| *own == rank) {
            // The order in which they have ended is to have no bearing on the next round.
            round.trials.sort_by(|a, b| a.hosts.0.cmp(&b.hosts.0));
            self.record(|| Event::SearchRound {
                recipe: recipe.clone(),
                step: step.clone(),
                round: round.clone(),
            });
        }
        self.run.search(&recipe, &step).map_or(0, |search| search.rounds.len())
    }

    fn choose(&self, at: &Searching, mut present: Vec<String>) -> Option<NextRound> {
        let own = self.run.search(&at.recipe, &at.step)?;
        let searches = self.run.searches.iter().filter(|it| it.grouping == Grouping::Search);
        for search in searches.filter(|search| search.recipe == at.recipe) {
            let known = Knowledge {
                present: &present,
                topology: &self.run.topology,
                trials: &Vec::from_iter(search.trials().cloned()),
                within: self.run.options.within.or(search.within),
            };
            match at.grouping {
                Grouping::Good => present = search::good_hosts(known),
                _ if search.step == at.step => return search::next_round(known, own.rounds.len()),
                _ => {}
            }
        }
        let is_due = own.rounds.is_empty() && present.len() > 1;
        let (purpose, groups) = ("all the good hosts", vec![HostGroup(present)]);
        is_due.then_some(NextRound { purpose, suspects: Vec::new(), groups })
    }
}
