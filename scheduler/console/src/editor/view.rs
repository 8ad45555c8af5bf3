//! The editor's page. The script replaces the parts that have `data-checked`.

use maud::{Markup, html};
use quoron_common::schedule::Schedule;
use quoron_core::spec;
use quoron_jobfile::Difference;
use quoron_proto::api;

use super::{
    Draft,
    form::{FIELDS, Field, Kind, MORE, YAML},
};
use crate::{
    locale::in_zone,
    visit::Visit,
    widgets::{csrf, options},
};

const TIMES_SHOWN: usize = 5;
const EXAMPLE: &str =
    "name: clean-logs\ncron: 0 2 * * *\ntimezone: Asia/Shanghai\ncommand: find /var/log/app -mtime +7 -delete";

impl Draft {
    pub fn title(&self, v: &Visit) -> String {
        let name = &self.fields["job"];
        if name.is_empty() { say!(v, "New job", "新建任务") } else { say!(v, "Edit {name}", "编辑 {name}") }
    }

    pub fn render(&self, v: &Visit) -> Markup {
        let (other, other_label) = if self.is_yaml() {
            ("form", v.t("Edit in a form", "用表单编辑"))
        } else {
            ("yaml", v.t("Edit as YAML", "用 YAML 编辑"))
        };
        html! {
            h1 { (self.title(v)) }
            form #editor method="post" action=(v.link("/edit"))
                data-signed-out=(v.t("Your session has ended. Sign in in another tab, and then try again here.", "会话已结束。请在另一个标签页登录，然后回到这里重试。")) {
                (csrf(v))
                @for name in ["job", "version", "as_yaml"] { input type="hidden" name=(name) value=(self.fields[name]); }
                div .fields {
                    @if self.is_yaml() {
                        (self.labelled(v, YAML, v.t("The job, as in a job file", "任务（与任务文件格式相同）"), true, self.textarea(YAML, 20, EXAMPLE)))
                    } @else {
                        @for field in &FIELDS { (self.labelled(v, field.key, v.t(field.label[0], field.label[1]), field.kind == Kind::Lines, self.control(field))) }
                        (self.labelled(v, MORE, v.t("Any other keys, as YAML", "其他配置（YAML）"), true, self.textarea(MORE, 3, "max_wait: 1h\nenv: {LANG: C}")))
                    }
                }
                aside {
                    div #preview .panel data-checked aria-live="polite" { (preview(v, self.job.as_ref())) }
                    p .actions {
                        button .primary name="intent" value="save" { (v.t("Save", "保存")) }
                        button name="intent" value=(other) { (other_label) }
                    }
                    @if let Some((version, differences)) = &self.conflict { (conflict(v, *version, differences)) }
                }
            }
        }
    }

    fn labelled(&self, v: &Visit, key: &str, label: &str, is_wide: bool, control: Markup) -> Markup {
        html! {
            div .wide[is_wide] {
                label { span { (label) @if ![YAML, MORE].contains(&key) { " " code { (key) } } } (control) }
                p .fault id={ "fault-" (key) } data-checked aria-live="polite" {
                    @for (_, fault) in self.faults.iter().filter(|(at, _)| *at == key) { (v.sentence(fault)) }
                }
            }
        }
    }

    fn control(&self, field: &Field) -> Markup {
        let (key, value) = (field.key, &self.fields[field.key]);
        html! {
            @match field.kind {
                Kind::Lines => (self.textarea(key, 2, field.example)),
                Kind::Choice => select name=(key) aria-describedby={ "fault-" (key) } {
                    @let words = quoron_jobfile::choices::<api::Job>(key);
                    // The default stands for itself only if the job has it written out.
                    (options(words.iter().map(|word| (if word == field.example && value != word { "" } else { word }, &**word)), value))
                },
                Kind::Line | Kind::Inside(..) => input name=(key) value=(value) placeholder=(field.example) spellcheck="false"
                    autocomplete="off" readonly[key == "name" && self.fields.has("job")] aria-describedby={ "fault-" (key) };
            }
        }
    }

    fn textarea(&self, key: &str, rows: usize, example: &str) -> Markup {
        let text = &self.fields[key];
        // HTML drops a line break that follows the tag.
        html! { textarea name=(key) rows=(text.lines().count().clamp(rows, 30)) placeholder=(example) spellcheck="false" aria-describedby={ "fault-" (key) } { "\n" (text) } }
    }
}

fn preview(v: &Visit, job: Option<&api::Job>) -> Markup {
    let schedule = job.and_then(|job| Schedule::new(&spec::timing_of(job)).ok());
    html! {
        h2 { (v.t("When it runs", "运行时间")) }
        p { @if let Some(job) = job { (v.schedule(job)) } @else { span .muted { (v.t("Its next five runs appear here.", "接下来五次运行的时间会显示在这里。")) } } }
        @if let Some(schedule) = schedule {
            ol {
                @for time in schedule.times_after(v.now).take(TIMES_SHOWN) {
                    li { time { (in_zone(time, schedule.zone(), "%Y-%m-%d %H:%M:%S")) } " " span .muted { (v.relative(time)) } }
                }
            }
        }
    }
}

fn conflict(v: &Visit, version: u64, differences: &[Difference]) -> Markup {
    html! {
        div #conflict .banner.warn role="alert" {
            p { (say!(v, "Not saved: somebody has changed this job meanwhile. Yours would change their version {version} so:", "未保存：此任务已被他人修改。保存会对版本 {version} 作如下改动：")) }
            pre {
                @for Difference { key, before, after } in differences {
                    @if let Some(before) = before { "- " (key) ": " (before) "\n" }
                    @if let Some(after) = after { "+ " (key) ": " (after) "\n" }
                }
            }
            button .risky name="overwrite" value=(version) { (v.t("Save over it", "仍然保存")) }
        }
    }
}
