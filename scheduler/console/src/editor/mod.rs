//! Creating, editing and cloning a job. The script posts the form as one types, and shows the faults and the preview.

mod form;
mod view;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use prost_types::FieldMask;
use quoron_jobfile::Difference;
use quoron_proto::api::{self, applied_job::Change as Applied};
use tonic::{Code, Status};

use self::form::{Faults, YAML};
use crate::{
    http::Fields,
    layout::{frame, page, refusal},
    visit::{Change, Visit, ask},
};

/// Its hidden fields: `job` and `version` name what is being edited, and `as_yaml` says how.
#[derive(Default)]
struct Draft {
    fields: Fields,
    faults: Faults,
    job: Option<api::Job>,
    /// The version that somebody else has saved meanwhile, and how this draft differs from it.
    conflict: Option<(u64, Vec<Difference>)>,
}

pub async fn open(v: Visit) -> Response {
    let mut draft = Draft::default();
    draft.fields.set("job", &v.query["job"]);
    page(&v, &draft.title(&v), async {
        if let Some(name) = ["job", "clone"].map(|field| v.query.text(field)).into_iter().find(|name| !name.is_empty())
        {
            let mut job = ask!(v, jobs.get_job, GetJobRequest { name }).await?;
            if v.query.has("clone") {
                job.name += "-copy";
            }
            draft.fields.set("version", job.version);
            form::fill(&mut draft.fields, &api::Job { namespace: String::new(), ..job.clone() });
            draft.job = Some(job);
        }
        Ok(draft.render(&v))
    })
    .await
}

pub async fn submit(Change(v, fields): Change) -> Response {
    let mut draft = Draft { fields, ..Draft::default() };
    match draft.submit(&v).await {
        Ok(Some(saved)) => Redirect::to(&format!("/ns/{}/jobs/{}", saved.namespace, saved.name)).into_response(),
        Ok(None) => {
            let status = if draft.conflict.is_some() { StatusCode::CONFLICT } else { StatusCode::OK };
            (status, frame(&v, &draft.title(&v), draft.render(&v))).into_response()
        }
        Err(status) => refusal(&v, status).await,
    }
}

impl Draft {
    fn is_yaml(&self) -> bool {
        self.fields.has("as_yaml")
    }

    /// Returns the job if it has been saved.
    async fn submit(&mut self, v: &Visit) -> Result<Option<api::Job>, Status> {
        let intent = self.fields.text("intent");
        if intent == "yaml" {
            self.fields.set(YAML, form::to_yaml(&self.fields));
            self.fields.set("as_yaml", "yes");
        }
        self.read(v);
        let Some(job) = self.job.clone().filter(|_| self.faults.is_empty()) else {
            // An empty text is no fault yet, and fits the form.
            if (intent == "yaml" || intent == "form") && self.fields[YAML].trim().is_empty() {
                self.faults.clear();
                self.fields.set("as_yaml", if intent == "yaml" { "yes" } else { "" });
            }
            return Ok(None);
        };
        if intent == "form" {
            let namespace = if job.namespace == v.namespace { String::new() } else { job.namespace.clone() };
            form::fill(&mut self.fields, &api::Job { namespace, ..job.clone() });
            self.fields.set("as_yaml", "");
        }
        let saves = intent == "save" || self.fields.has("overwrite");
        let outcome = if saves {
            self.save(v, job.clone()).await.map(Some)
        } else {
            self.check(v, job.clone()).await.map(|()| None)
        };
        match outcome {
            Err(status) if status.code() == Code::Aborted => {
                let current = ask!(v, jobs.get_job, GetJobRequest { name: job.name.clone() }).await?;
                self.conflict = Some((current.version, quoron_jobfile::differences(&current, &job)));
            }
            Err(status) if status.code() != Code::PermissionDenied => self.note(&status),
            outcome => return outcome,
        }
        Ok(None)
    }

    fn read(&mut self, v: &Visit) {
        (self.job, self.faults) = match self.is_yaml().then(|| form::read_yaml(&self.fields[YAML], &v.namespace)) {
            None => form::read_form(&self.fields, &v.namespace),
            Some(Ok(job)) => (Some(job), Faults::new()),
            Some(Err(quoron_jobfile::Fault { line, cause })) => {
                (None, vec![(YAML, say!(v, "line {line}: {cause}", "第 {line} 行：{cause}"))])
            }
        };
        let is_moved = |job: &api::Job| job.name != self.fields["job"] || job.namespace != v.namespace;
        if self.fields.has("job") && self.faults.is_empty() && self.job.as_ref().is_some_and(is_moved) {
            self.note(&Status::invalid_argument("name: an edit cannot rename or move a job; clone it instead"));
        }
    }

    fn note(&mut self, refusal: &Status) {
        let field =
            if refusal.code() == Code::AlreadyExists { Some("name") } else { form::field_of(refusal.message()) };
        let message = refusal.message().trim_start_matches("jobs[0].");
        self.faults.push(match field {
            _ if self.is_yaml() => (YAML, message.to_owned()),
            Some(key) => (key, message.trim_start_matches(&format!("{key}: ")).to_owned()),
            None => (form::MORE, message.to_owned()),
        });
    }

    /// For what only the cluster knows, such as whether a parent exists.
    async fn check(&self, v: &Visit, job: api::Job) -> Result<(), Status> {
        let taken = Status::already_exists(format!("there is already a job {:?}", job.name));
        let request = api::ApplyJobsRequest { jobs: vec![job], validate_only: true, ..Default::default() };
        let results = v.services.jobs().apply_jobs(request).await?.into_inner().results;
        if self.fields.has("job") || results.iter().all(|result| result.change() == Applied::Created) {
            Ok(())
        } else {
            Err(taken)
        }
    }

    async fn save(&self, v: &Visit, job: api::Job) -> Result<api::Job, Status> {
        let mut jobs = v.services.jobs();
        if !self.fields.has("job") {
            return Ok(jobs
                .create_job(api::CreateJobRequest { job: Some(job), ..Default::default() })
                .await?
                .into_inner());
        }
        let version = self.fields.number(if self.fields.has("overwrite") { "overwrite" } else { "version" });
        let (job, update_mask) = (
            Some(api::Job { version, paused: Some(job.paused()), ..job }),
            Some(FieldMask { paths: vec!["*".to_owned()] }),
        );
        Ok(jobs.update_job(api::UpdateJobRequest { job, update_mask, ..Default::default() }).await?.into_inner())
    }
}
