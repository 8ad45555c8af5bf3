//! XXL-JOB's tables `xxl_job_info` and `xxl_job_group`.

use std::collections::{BTreeMap, HashMap};

use anyhow::bail;
use quoron_common::{
    time::{self, SECOND},
    to_name,
};
use quoron_proto::api::{
    self,
    job::{Dialect, Missed, OnLost, Overlap, Route},
};

use super::{
    Import, Source,
    tables::{self, Row},
};

/// XXL-JOB looks for failures to retry this often.
const RETRY_WAIT: time::Millis = 10 * SECOND;
/// Of one job: one for its own schedule, and one for each way in which parents fire it.
const COPIES: usize = 32;

/// `apps` are app names by the id of their group, beside those that the sources hold.
pub fn xxl_job(import: &mut Import, sources: &[Source], apps: &[(String, String)]) -> anyhow::Result<()> {
    let (mut rows, mut names) = (Vec::new(), HashMap::new());
    for source in sources {
        for row in tables::read(import, source, &["executor_handler", "app_name"])? {
            if row.has("executor_handler") || row.has("glue_type") {
                rows.push(row);
            } else if row.has("app_name") {
                names.insert(row.get("id").to_owned(), row.get("app_name").to_owned());
                if row.get("address_type") == "1" {
                    import.note(
                        &row.place,
                        format!(
                            "the addresses {} were entered by hand; those executors must register with the bridge",
                            row.get("address_list")
                        ),
                    );
                }
            } else {
                bail!("{}: this is neither a job nor a group of XXL-JOB", row.place);
            }
        }
    }
    names.extend(apps.iter().cloned());

    let mut family = Family { positions: HashMap::new(), parents: BTreeMap::new(), made: vec![None; rows.len()] };
    for (position, row) in rows.iter().enumerate() {
        if let Some(earlier) = family.positions.insert(row.get("id"), position).filter(|_| !row.get("id").is_empty()) {
            bail!("{}: the id {} is also at {}", row.place, row.get("id"), rows[earlier].place);
        }
    }
    for (position, row) in rows.iter().enumerate() {
        for child in row.get("child_jobid").split(',').map(str::trim).filter(|id| !id.is_empty()) {
            match family.positions.get(child) {
                Some(child) => family.parents.entry(*child).or_default().push(position),
                None => import.note(&row.place, format!("its child job {child} is not among those given")),
            }
        }
    }
    (0..rows.len()).try_for_each(|position| family.add(import, &rows, &names, position, 0).map(drop))
}

struct Family<'a> {
    positions: HashMap<&'a str, usize>,
    parents: BTreeMap<usize, Vec<usize>>,
    /// The names of the jobs that each row has become. Empty while it is being made.
    made: Vec<Option<Vec<String>>>,
}

impl Family<'_> {
    /// A child there runs after each of its parents, and on its own schedule too. A job here has one cause, so each gets a copy.
    fn add(
        &mut self,
        import: &mut Import,
        rows: &[Row],
        apps: &HashMap<String, String>,
        position: usize,
        depth: usize,
    ) -> anyhow::Result<Vec<String>> {
        if let Some(names) =
            self.made[position].clone().or((depth > quoron_core::limits::DEPENDENCY_DEPTH).then(Vec::new))
        {
            return Ok(names);
        }
        self.made[position] = Some(Vec::new());
        let (row, mut parents) = (&rows[position], Vec::new());
        for parent in self.parents.remove(&position).unwrap_or_default() {
            let names = self.add(import, rows, apps, parent, depth + 1)?;
            if names.is_empty() {
                import.note(
                    &row.place,
                    format!(
                        "it does not run after job {}, which is not imported, or runs after it in turn",
                        rows[parent].get("id")
                    ),
                );
            }
            parents.extend(names);
        }
        if parents.len() >= COPIES {
            import.note(
                &row.place,
                format!("it has too many parents, and does not run after {}", parents.split_off(COPIES - 1).join(", ")),
            );
        }
        let job = match to_job(import, row, apps) {
            Ok(job) => job,
            Err(cause) => {
                import.note(
                    &row.place,
                    format!("job {} ({}) is not imported, because {cause}", row.get("id"), row.get("job_desc")),
                );
                return Ok(Vec::new());
            }
        };
        let has_schedule = !job.cron.is_empty() || job.every.is_some() || job.delay.is_some();
        let runs_by_itself = parents.is_empty() || (has_schedule && !is_stopped(row));
        if has_schedule && !runs_by_itself {
            import.note(
                &row.place,
                format!(
                    "it runs only after its parents; its own schedule, {}{}, was stopped",
                    row.get("schedule_conf"),
                    row.get("job_cron")
                ),
            );
        }
        let is_single = parents.len() + usize::from(runs_by_itself) == 1;
        let copies = parents.into_iter().map(|parent| {
            let (name, mut labels) =
                (if is_single { job.name.clone() } else { format!("{}-after-{parent}", job.name) }, job.labels.clone());
            labels.remove("xxl-status");
            api::Job {
                name,
                labels,
                after: vec![parent],
                cron: String::new(),
                dialect: 0,
                every: None,
                delay: None,
                missed: 0,
                ..job.clone()
            }
        });
        let mut names = Vec::new();
        for job in runs_by_itself.then(|| job.clone()).into_iter().chain(copies) {
            let name = import.free_name("", &job.name);
            names.extend(import.add(&row.place, api::Job { name: name.clone(), ..job })?.then_some(name));
        }
        self.made[position] = Some(names.clone());
        Ok(names)
    }
}

fn is_stopped(row: &Row) -> bool {
    row.get("trigger_status") == "0"
}

fn number(row: &Row, column: &str) -> Result<u32, String> {
    match row.get(column) {
        "" => Ok(0),
        text => text.parse().map_err(|_| format!("its {column}, {text:?}, is no whole number")),
    }
}

fn choose<T: Copy>(row: &Row, column: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let word = row.get(column);
    let chosen = choices.iter().find(|(known, _)| word.is_empty() || known.eq_ignore_ascii_case(word));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| format!("its {column}, {word:?}, is not known"))
}

/// `None` is a broadcast.
const ROUTES: [(&str, Option<Route>); 10] = [
    ("FIRST", Some(Route::First)),
    ("LAST", Some(Route::Last)),
    ("ROUND", Some(Route::RoundRobin)),
    ("RANDOM", Some(Route::Random)),
    ("CONSISTENT_HASH", Some(Route::ConsistentHash)),
    ("LEAST_FREQUENTLY_USED", Some(Route::LeastFrequentlyUsed)),
    ("LEAST_RECENTLY_USED", Some(Route::LeastRecentlyUsed)),
    ("FAILOVER", Some(Route::Failover)),
    ("BUSYOVER", Some(Route::Busyover)),
    ("SHARDING_BROADCAST", None),
];
const BLOCKS: [(&str, Overlap); 3] =
    [("SERIAL_EXECUTION", Overlap::Queue), ("DISCARD_LATER", Overlap::Skip), ("COVER_EARLY", Overlap::Replace)];
const MISFIRES: [(&str, Missed); 2] = [("DO_NOTHING", Missed::Skip), ("FIRE_ONCE_NOW", Missed::Latest)];

fn to_job(import: &mut Import, row: &Row, apps: &HashMap<String, String>) -> Result<api::Job, String> {
    if number(row, "id")? == 0 {
        return Err("it has no id".to_owned());
    }
    number(row, "job_group")?;
    let (route, retries) =
        (choose(row, "executor_route_strategy", &ROUTES)?, number(row, "executor_fail_retry_count")?);
    let wait = time::to_duration(RETRY_WAIT);
    let status = if is_stopped(row) { "stopped" } else { "" };
    let labels = [("xxl-id", row.get("id")), ("author", row.get("author")), ("xxl-status", status)];
    let param = Some(row.exactly("executor_param")).filter(|param| !param.is_empty());
    let mut job = api::Job {
        description: row.get("job_desc").to_owned(),
        labels: labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect(),
        params: param.map(|param| ("param".to_owned(), param.to_owned())).into_iter().collect(),
        route: route.unwrap_or_default().into(),
        broadcast: route.is_none(),
        overlap: choose(row, "executor_block_strategy", &BLOCKS)?.into(),
        timeout: time::to_duration(i64::from(number(row, "executor_timeout")?) * SECOND),
        retry: (retries > 0).then(|| api::Retry {
            attempts: retries.saturating_add(1),
            backoff: wait,
            max_backoff: wait,
        }),
        // There, a lost run is a failure like any other.
        on_lost: if retries == 0 { OnLost::Fail } else { OnLost::Unspecified }.into(),
        ..Default::default()
    };
    set_schedule(row, &mut job)?;
    let glue = row.get("glue_type").to_ascii_uppercase();
    if glue.is_empty() || glue == "BEAN" {
        job.handler = row.get("executor_handler").to_owned();
    } else if row.get("glue_source").is_empty() {
        return Err("its script is not in the export; export the table itself, with glue_source".to_owned());
    } else {
        job.argv = vec![glue.clone(), row.exactly("glue_source").to_owned()];
        import.note(&row.place, "it is a GLUE script, which a bridge sends only with --allow-glue");
    }
    job.name = format!(
        "{}-{}",
        to_name(&if job.handler.is_empty() { glue.to_lowercase() } else { job.handler.clone() }),
        row.get("id")
    );
    let group = row.get("job_group");
    let app = Some(row.get("app_name")).filter(|app| !app.is_empty()).or(apps.get(group).map(String::as_str));
    if app.is_none() && import.settings.group.is_none() {
        import.note(&row.place, format!("the app name of group {group} is not known, so no executor is in its group; add the table xxl_job_group, or give --app {group}=NAME"));
    }
    job.group = to_name(app.unwrap_or(&format!("xxl-group-{group}")));
    job.notify = import.channel_for(&row.place, row.get("alarm_email"));
    Ok(job)
}

fn set_schedule(row: &Row, job: &mut api::Job) -> Result<(), String> {
    let seconds = || {
        number(row, "schedule_conf")
            .map(|seconds| Some(time::to_duration(i64::from(seconds) * SECOND).unwrap_or_default()))
    };
    match &*row.get("schedule_type").to_ascii_uppercase() {
        "NONE" => return Ok(()),
        "" if !row.has("job_cron") => return Err("it has neither a schedule_type nor a job_cron".to_owned()),
        "" => job.cron = row.get("job_cron").to_owned(),
        "CRON" => job.cron = row.get("schedule_conf").to_owned(),
        "FIX_RATE" => job.every = seconds()?,
        "FIX_DELAY" => job.delay = seconds()?,
        other => return Err(format!("its schedule_type, {other:?}, is not known")),
    }
    if !job.cron.is_empty() {
        job.set_dialect(Dialect::Quartz);
    }
    job.set_missed(choose(row, "misfire_strategy", &MISFIRES)?);
    Ok(())
}
