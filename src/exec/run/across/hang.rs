//! Before a collective that has timed out is ended, asks NCCL's RAS which rank the others wait for.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::messages::Peer;
use super::ras::{self, Laggard};
use crate::exec::command::environment;
use crate::model::Stalled;
use crate::plan::action::Run;
use crate::process::{Log, stop};

const USUAL_ADDRESS: &str = "localhost:28028";
/// For both questions. A host whose process is stopped gets no answer, and waits this long so that the
/// other hosts can finish theirs.
const PATIENCE: Duration = Duration::from_secs(25);
/// A process that lives acknowledges a command at once.
const FIRST_WORD: Duration = Duration::from_secs(2);
/// Counts that differ are normal while they rise.
const BETWEEN_QUESTIONS: Duration = Duration::from_secs(1);
const MOST_ANSWER_BYTES: u64 = 4 << 20;

/// The questions of one host about one execution, and the answers of all its hosts.
pub struct Inquiry {
    /// None unless the step has `ras`.
    address: Option<String>,
    log: PathBuf,
    answers: Mutex<Vec<Vec<Laggard>>>,
}

impl Inquiry {
    pub fn new(run: &Run, log: PathBuf) -> Inquiry {
        let own = environment::value(&run.job, "NCCL_RAS_ADDR");
        let address = (run.keys.ras == Some(true)).then(|| own.unwrap_or(USUAL_ADDRESS.to_owned()));
        Inquiry { address, log, answers: Mutex::default() }
    }

    /// Asks twice, and keeps the answers in the log. A rank counts only if both name it at one count.
    pub fn ask(&self, is_cancelled: &AtomicBool) {
        let Some(address) = &self.address else { return };
        let (deadline, mut log) = (Instant::now() + PATIENCE, Log::new(self.log.clone()));
        let mut question = || {
            let answer = until_answered(address, deadline, is_cancelled);
            let text =
                answer.as_ref().map_or_else(|it| format!("{address}: {it}\n"), String::clone);
            // The step has failed already, and a log that cannot be written changes nothing about that.
            let _ = log.append(text.as_bytes());
            answer.ok().filter(|answer| ras::is_whole(answer)).map(|answer| ras::laggards(&answer))
        };
        let Some(mut laggards) = question() else { return };
        if stop::sleep(BETWEEN_QUESTIONS).is_ok()
            && let Some(later) = question()
        {
            laggards.retain(|laggard| later.contains(laggard));
            self.add(Some(laggards));
        }
    }

    pub fn add(&self, answer: Option<Vec<Laggard>>) {
        self.answers.lock().unwrap().extend(answer);
    }

    pub fn own_answer(&self) -> Option<Vec<Laggard>> {
        self.answers.lock().unwrap().first().cloned()
    }

    /// The hosts of the ranks that every answer names. One host may have seen another's tasks being ended,
    /// and across a broken link each side misses the other.
    pub fn stalled(&self, hosts: &[String], peers: &[Peer]) -> Vec<Stalled> {
        let answers = self.answers.lock().unwrap();
        let first = answers.first().into_iter().flatten();
        let agreed = Vec::from_iter(first.filter(|it| answers.iter().all(|own| own.contains(it))));
        if agreed.is_empty() {
            return Vec::new();
        }
        let addresses = Vec::from_iter(peers.iter().map(|peer| resolve(&peer.address)));
        let mut by_host = IndexMap::<usize, Stalled>::new();
        for laggard in agreed {
            let Some(host) = host_of(laggard, &addresses) else { continue };
            let own = by_host.entry(host).or_default();
            own.host.clone_from(&hosts[host]);
            own.is_silent = laggard.launched.is_none();
            // A rank has another number in each further communicator, of which the largest comes first.
            if !own.devices.contains(&laggard.device) {
                own.devices.push(laggard.device);
                own.ranks.push(laggard.rank);
            }
        }
        by_host.into_values().collect()
    }
}

fn resolve(address: &str) -> Vec<IpAddr> {
    (address, 0).to_socket_addrs().into_iter().flatten().map(|socket| socket.ip()).collect()
}

/// By its address, if that is one host's. NCCL may use another network than `pipe`, and then the ranks are
/// taken to be spread evenly, in the order of the hosts.
fn host_of(laggard: &Laggard, addresses: &[Vec<IpAddr>]) -> Option<usize> {
    let own = laggard.address.parse().ok();
    let has_it = |host: &usize| own.is_some_and(|own| addresses[*host].contains(&own));
    if let [only] = Vec::from_iter((0..addresses.len()).filter(has_it))[..] {
        return Some(only);
    }
    let ranks = laggard.ranks.filter(|it| it % addresses.len() == 0 && laggard.rank < *it)?;
    Some(laggard.rank / (ranks / addresses.len()))
}

/// A host's processes share the port, so another connection may reach one that is not stopped.
fn until_answered(
    address: &str,
    deadline: Instant,
    is_cancelled: &AtomicBool,
) -> io::Result<String> {
    loop {
        match status(address, deadline) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            answer => return answer,
        }
        let must_stop = is_cancelled.load(Ordering::SeqCst) || stop::requested().is_some();
        if must_stop || Instant::now() >= deadline {
            return Err(io::Error::other("no answer"));
        }
    }
}

fn status(address: &str, deadline: Instant) -> io::Result<String> {
    let connect = |socket| TcpStream::connect_timeout(&socket, FIRST_WORD);
    let mut tries = address.to_socket_addrs()?.map(connect);
    let first = tries.next().ok_or(io::Error::other("the name has no address"))?;
    let mut stream = first.or_else(|error| tries.find_map(Result::ok).ok_or(error))?;
    stream.set_read_timeout(Some(FIRST_WORD))?;
    // This is how long RAS waits for each process.
    stream.write_all(b"TIMEOUT 2\n")?;
    stream.read_exact(&mut [0; b"OK\n".len()])?;
    stream.write_all(b"VERBOSE STATUS\n")?;
    let time_left = deadline.saturating_duration_since(Instant::now());
    stream.set_read_timeout(Some(time_left.max(FIRST_WORD)))?;
    let mut answer = Vec::new();
    stream.take(MOST_ANSWER_BYTES).read_to_end(&mut answer)?;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}
