//! How the GPUs reach each other.

use std::time::Duration;

use super::smi;
use crate::error::Result;
use crate::machine::gpu::Device;

/// Gigabytes a second in one direction, between the two of these that have the fewest NVLinks.
pub fn peer_gb_s(devices: &[Device], limit: Duration) -> Result<Option<u64>> {
    let matrix = smi::call(["topo", "-m"], limit)?.stdout;
    let indices = Vec::from_iter(devices.iter().map(|device| device.index));
    let Some(links) = fewest_links(&matrix, &indices) else { return Ok(None) };
    let states = smi::call(["nvlink", "-s"], limit)?.stdout;
    let rate = |line: &str| line.strip_suffix(" GB/s")?.rsplit(' ').next()?.parse::<f64>().ok();
    // A link that has trained too slowly must not lower what is asked of the GPUs.
    let fastest = smi::lines(&states).filter_map(rate).reduce(f64::max);
    Ok(fastest.map(|rate| (rate * f64::from(links)).round() as u64))
}

/// A row is like `GPU1  NV18  X  NV18  PIX`, with a cell for each GPU and then for each adapter.
fn fewest_links(matrix: &str, indices: &[usize]) -> Option<u32> {
    let between = |from: usize, to: usize| {
        let label = format!("GPU{from}\t");
        let row = matrix.lines().find_map(|line| line.strip_prefix(&label))?;
        row.split('\t').nth(to)?.trim().strip_prefix("NV")?.parse().ok()
    };
    let pairs = indices.iter().flat_map(|from| indices.iter().map(move |to| (*from, *to)));
    pairs.filter(|(from, to)| from != to).map(|(from, to)| between(from, to)).min()?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_that_are_bridged_in_pairs_have_links_only_within_a_pair() {
        let matrix = "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\x1b[0m\n\
                      GPU0\t X \tNV12\tSYS\tPIX\nGPU1\tNV12\t X \tNV4\tSYS\nGPU2\tSYS\tNV4\t X \tSYS\n";
        assert_eq!(fewest_links(matrix, &[0, 1]), Some(12));
        assert_eq!(fewest_links(matrix, &[2, 1]), Some(4));
        assert_eq!(fewest_links(matrix, &[0, 1, 2]), None);
    }
}
