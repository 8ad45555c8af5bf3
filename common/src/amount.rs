//! Amounts of CPU and memory, written as in Kubernetes.

use quoron_proto::api::Resources;

const CPU_UNITS: [(&str, u64); 2] = [("", 1000), ("m", 1)];
const MEMORY_UNITS: [(&str, u64); 9] = [
    ("Ti", 1 << 40),
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
    ("", 1),
    ("T", 1_000_000_000_000),
    ("G", 1_000_000_000),
    ("M", 1_000_000),
    ("K", 1000),
];
/// Far above any machine, and low enough that sums cannot overflow.
const MAX: f64 = 1e15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amount {
    pub millicores: u64,
    pub bytes: u64,
}

impl Amount {
    /// An error is the field at fault, and why.
    pub fn parse(resources: Option<&Resources>) -> Result<Self, (&'static str, String)> {
        let Some(Resources { cpu, memory }) = resources else { return Ok(Self::default()) };
        let millicores = scaled(cpu, &CPU_UNITS, |unit, known| unit == known);
        let bytes =
            scaled(memory, &MEMORY_UNITS, |unit, known| unit.trim_end_matches(['B', 'b']).eq_ignore_ascii_case(known));
        Ok(Self {
            millicores: millicores
                .ok_or_else(|| ("cpu", format!("{cpu:?} is not a number of cores, such as 2, 0.5 or 500m")))?,
            bytes: bytes.ok_or_else(|| ("memory", format!("{memory:?} is not a size, such as 512Mi or 2G")))?,
        })
    }

    pub fn to_resources(self) -> Resources {
        let written = |amount: u64, units: &[(&str, u64)]| match units
            .iter()
            .find(|(_, scale)| amount != 0 && amount.is_multiple_of(*scale))
        {
            Some((unit, scale)) => format!("{}{unit}", amount / scale),
            None => String::new(),
        };
        Resources { cpu: written(self.millicores, &CPU_UNITS), memory: written(self.bytes, &MEMORY_UNITS) }
    }

    /// How many times `each` fits. Nothing fits without end.
    pub fn holds(self, each: Self) -> u64 {
        let times = |whole: u64, part| whole.checked_div(part).unwrap_or(u64::MAX);
        times(self.millicores, each.millicores).min(times(self.bytes, each.bytes))
    }

    pub fn plus(self, other: Self) -> Self {
        Self { millicores: self.millicores + other.millicores, bytes: self.bytes + other.bytes }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_sub(other.millicores),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

fn scaled(text: &str, units: &[(&str, u64)], is_unit: impl Fn(&str, &str) -> bool) -> Option<u64> {
    let text = text.trim();
    if text.is_empty() {
        return Some(0);
    }
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(known, _)| is_unit(unit.trim(), known))?;
    Some((number.parse::<f64>().ok()? * *scale as f64).round())
        .filter(|amount| *amount <= MAX)
        .map(|amount| amount as u64)
}

/// For people.
pub fn format_bytes(bytes: u64) -> String {
    let (scale, unit) =
        [(30, "GiB"), (20, "MiB")].into_iter().find(|(scale, _)| bytes >> scale > 0).unwrap_or((10, "KiB"));
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_as_people_write_them() {
        let parse =
            |cpu: &str, memory: &str| Amount::parse(Some(&Resources { cpu: cpu.into(), memory: memory.into() }));
        assert_eq!(parse("0.5", "1.5Gi"), parse("500m", "1536 MiB"));
        assert_eq!(parse("2", "2gb"), Ok(Amount { millicores: 2000, bytes: 2_000_000_000 }));
        assert_eq!(
            parse("1.5", "1024Ki").unwrap().to_resources(),
            Resources { cpu: "1500m".into(), memory: "1Mi".into() }
        );
        assert_eq!(
            [parse("-1", ""), parse("1M", ""), parse("", "lots")].map(|amount| amount.unwrap_err().0),
            ["cpu", "cpu", "memory"]
        );
    }
}
