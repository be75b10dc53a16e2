//! How the hosts of a collective find one another with no MPI. The first listens. Each other one tells it
//! how many GPUs it has, and is told its ranks and NCCL's id.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::nccl::{Id, Nccl};
use crate::error::{Context, Error, Result};

const PATIENCE: Duration = Duration::from_secs(90);
/// For a message that its sender has ready.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(10);

/// This host among those of a step across nodes.
pub struct Place {
    host: u64,
    hosts: u64,
    address: String,
    port: u16,
}

impl Place {
    pub fn from_variables() -> Result<Place> {
        fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
            let value = std::env::var(name).ok().and_then(|text| text.parse().ok());
            let help = "a step with `nodes`, `mpi = false` and one task a node sets it";
            value.ok_or_else(|| {
                Error::usage(format!("${name} is not set, or is not valid")).help(help)
            })
        }
        let (host, hosts) = (variable("RANK")?, variable("WORLD_SIZE")?);
        if host >= hosts {
            return Err(Error::usage(format!("$RANK is {host}, and $WORLD_SIZE only {hosts}")));
        }
        Ok(Place { host, hosts, address: variable("MASTER_ADDR")?, port: variable("MASTER_PORT")? })
    }
}

/// The ranks of this host's GPUs follow one another.
#[derive(Clone, Copy)]
pub struct Seats {
    pub id: Id,
    pub first_rank: u64,
    pub ranks: u64,
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    host: u64,
    gpus: u64,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    id: Vec<c_char>,
    first_rank: u64,
    ranks: u64,
}

/// With no place, this host is alone.
pub fn meet(place: Option<&Place>, nccl: Nccl, gpus: u64) -> Result<Seats> {
    let guests = match place {
        Some(place) if place.host > 0 => {
            let first = format!("{} at port {}", place.address, place.port);
            return visit(place, gpus).context(|| format!("cannot meet the first host, {first}"));
        }
        Some(place) => receive_guests(place)?,
        None => BTreeMap::new(),
    };
    let id = nccl.new_id()?;
    let ranks = gpus + guests.values().map(|(gpus, _)| gpus).sum::<u64>();
    let mut first_rank = gpus;
    for (host, (gpus, link)) in guests {
        send(&link, &Answer { id: id.to_vec(), first_rank, ranks })
            .context(|| format!("cannot answer host {host}"))?;
        first_rank += gpus;
    }
    Ok(Seats { id, first_rank: 0, ranks })
}

/// For each other host, its number of GPUs and the link to it.
fn receive_guests(place: &Place) -> Result<BTreeMap<u64, (u64, TcpStream)>> {
    let cannot_listen = || format!("cannot listen on port {}", place.port);
    let listener = TcpListener::bind(("::", place.port))
        .or_else(|_| TcpListener::bind(("0.0.0.0", place.port)))
        .context(cannot_listen)?;
    listener.set_nonblocking(true).context(cannot_listen)?;
    let (mut guests, start) = (BTreeMap::new(), Instant::now());
    while (guests.len() as u64) < place.hosts - 1 {
        if start.elapsed() > PATIENCE {
            let absent = (1..place.hosts).filter(|host| !guests.contains_key(host));
            let absent = Vec::from_iter(absent.map(|host| host.to_string())).join(", ");
            return Err(Error::failed(format!(
                "the hosts with these ranks did not come: {absent}"
            )));
        }
        let Ok((link, _)) = listener.accept() else {
            std::thread::sleep(PAUSE);
            continue;
        };
        // Anything may connect to an open port.
        if let Ok(Greeting { host, gpus }) = receive(&link, SHORT_PATIENCE)
            && (1..place.hosts).contains(&host)
        {
            guests.insert(host, (gpus, link));
        }
    }
    Ok(guests)
}

fn visit(place: &Place, gpus: u64) -> io::Result<Seats> {
    let start = Instant::now();
    let link = loop {
        match TcpStream::connect((place.address.as_str(), place.port)) {
            Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(5 * PAUSE),
            link => break link?,
        }
    };
    send(&link, &Greeting { host: place.host, gpus })?;
    let Answer { id, first_rank, ranks } = receive(&link, PATIENCE + SHORT_PATIENCE)?;
    let id = id.try_into().map_err(|_| io::Error::other("its answer has no id"))?;
    Ok(Seats { id, first_rank, ranks })
}

fn send(mut link: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    link.write_all(format!("{}\n", crate::text::json(message)).as_bytes())
}

fn receive<T: DeserializeOwned>(link: &TcpStream, patience: Duration) -> io::Result<T> {
    link.set_read_timeout(Some(patience))?;
    let mut line = String::new();
    if BufReader::new(link.take(4096)).read_line(&mut line)? == 0 {
        return Err(io::Error::other("it has closed the connection"));
    }
    Ok(serde_json::from_str(&line)?)
}
