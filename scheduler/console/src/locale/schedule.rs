//! A schedule in words.

use quoron_common::{
    schedule::{Anchor, Days, MONTH_NAMES, MonthDay, Reading, Values, WEEKDAY_NAMES, WeekDay},
    time,
};
use quoron_proto::api;

use super::Locale;

/// More times of day than this are given as hours and minutes.
const TIMES_LISTED: usize = 4;

impl Locale {
    pub fn schedule(&self, job: &api::Job) -> String {
        let length = |duration| time::format_roughly(time::from_duration(duration));
        let (every, delay, parents) = (length(job.every), length(job.delay), job.after.join(", "));
        if let Ok(reading) = Reading::parse(&job.cron, job.dialect()) {
            let (words, zone) = (self.cron(&reading), if job.timezone.is_empty() { "UTC" } else { &job.timezone });
            say!(self, "{words} ({zone})", "{words}（{zone}）")
        } else if job.every.is_some() {
            say!(self, "every {every}", "每 {every}")
        } else if job.delay.is_some() {
            say!(self, "{delay} after each run", "每次运行结束 {delay} 后")
        } else if job.at.is_some() {
            let at = self.absolute(time::from_timestamp(job.at));
            say!(self, "once, at {at}", "仅一次，{at}")
        } else if !job.after.is_empty() {
            say!(self, "after {parents}", "在 {parents} 之后")
        } else {
            self.t("only when triggered", "仅手动触发").to_owned()
        }
    }

    fn cron(&self, line: &Reading) -> String {
        let (times, are_listed) = self.times(line);
        let days = self.days(&line.days).or_else(|| are_listed.then(|| self.t("every day", "每天").to_owned()));
        let month = |number: u32| {
            if self.is_chinese { format!("{number} 月") } else { MONTH_NAMES[number as usize - 1].to_owned() }
        };
        let months = (line.months.len() < 12).then(|| self.ranges(&line.months, month));
        let years = line.years.as_ref().map(|years| self.ranges(years, |year| say!(self, "{year}", "{year} 年")));
        let [months, years] = [months, years].map(|list| list.map(|list| say!(self, "in {list}", "{list}")));
        let mut parts: Vec<_> = [Some(times), days, months, years].into_iter().flatten().collect();
        if self.is_chinese {
            parts.reverse();
        }
        parts.join(self.t(", ", " "))
    }

    /// Also says whether they are listed as times of day.
    fn times(&self, Reading { seconds, minutes, hours, .. }: &Reading) -> (String, bool) {
        let is_on_the_minute = seconds.iter().eq([&0]);
        if hours.len() * minutes.len() * seconds.len() <= TIMES_LISTED {
            let starts =
                hours.iter().flat_map(|hour| minutes.iter().map(move |minute| format!("{hour:02}:{minute:02}")));
            let with_seconds = |start: String| {
                seconds
                    .iter()
                    .map(move |second| if is_on_the_minute { start.clone() } else { format!("{start}:{second:02}") })
            };
            let list = starts.flat_map(with_seconds).collect::<Vec<_>>().join(self.t(", ", "、"));
            return (say!(self, "at {list}", "{list}"), true);
        }
        let fields = [
            (seconds, 60, self.t("second", "秒")),
            (minutes, 60, self.t("minute", "分钟")),
            (hours, 24, self.t("hour", "小时")),
        ];
        let (mut parts, mut says_how_often) = (Vec::new(), false);
        for (values, cycle, unit) in fields.into_iter().skip_while(|(values, ..)| values.iter().eq([&0])) {
            let step = cycle / values.len() as u32;
            let is_regular =
                values.len() > 1 && values.iter().copied().eq((0..cycle).step_by(step as usize)) && cycle % step == 0;
            let list = self.ranges(values, |value| value.to_string());
            match (is_regular, step, says_how_often) {
                (true, 1, true) => {}
                (true, 1, false) => parts.push(say!(self, "every {unit}", "每{unit}")),
                (true, _, false) => parts.push(say!(self, "every {step} {unit}s", "每 {step} {unit}")),
                _ if cycle == 24 => parts.push(say!(self, "in hour {list}", "{list} 点")),
                _ => parts.push(say!(self, "at {unit} {list}", "第 {list} {unit}")),
            }
            says_how_often |= is_regular;
        }
        if self.is_chinese {
            parts.reverse();
        }
        (parts.join(self.t(", ", " ")), false)
    }

    /// `None` for every day.
    fn days(&self, days: &Days) -> Option<String> {
        let weekday = |day: u32| {
            self.t(
                WEEKDAY_NAMES[day as usize % 7],
                ["周日", "周一", "周二", "周三", "周四", "周五", "周六"][day as usize % 7],
            )
        };
        let anchor = |anchor| match anchor {
            Anchor::Day(day) => say!(self, "day {day}", "{day} 日"),
            Anchor::BeforeLast(0) => self.t("the last day", "最后一天").to_owned(),
            Anchor::BeforeLast(offset) => say!(self, "the last day less {offset}", "最后一天的前 {offset} 天"),
        };
        let (mut dates, mut weekdays, mut of_month, mut of_week) =
            (Values::new(), Values::new(), Vec::new(), Vec::new());
        for day in &days.of_month {
            match *day {
                MonthDay::On(Anchor::Day(date)) => drop(dates.insert(date as u32)),
                MonthDay::On(day) => of_month.push(anchor(day)),
                MonthDay::WorkdayNear(day) => {
                    let day = anchor(day);
                    of_month.push(say!(self, "the workday nearest {day}", "离 {day} 最近的工作日"));
                }
            }
        }
        for day in &days.of_week {
            let (WeekDay::Every(number) | WeekDay::Nth(number, _) | WeekDay::Last(number)) = *day;
            let name = weekday(number as u32);
            match *day {
                // Weeks are read from Monday.
                WeekDay::Every(_) => drop(weekdays.insert(if number == 0 { 7 } else { number as u32 })),
                WeekDay::Nth(_, nth) => {
                    of_week.push(say!(self, "{name} number {nth} of the month", "每月第 {nth} 个{name}"))
                }
                WeekDay::Last(_) => of_week.push(say!(self, "the last {name} of the month", "每月最后一个{name}")),
            }
        }
        let (list, comma) = (self.ranges(&dates, |date| date.to_string()), self.t(", ", "、"));
        of_month.splice(..0, (!dates.is_empty()).then(|| say!(self, "day {list}", "{list} 日")));
        of_week.splice(..0, (!weekdays.is_empty()).then(|| self.ranges(&weekdays, |day| weekday(day).to_owned())));
        let (of_month, of_week) = (of_month.join(comma), of_week.join(comma));
        match (dates.len() == 31, weekdays.len() == 7, days.either) {
            (true, true, _) | (true, _, true) | (_, true, true) => None,
            (true, false, _) => Some(say!(self, "on {of_week}", "{of_week}")),
            (false, true, _) => Some(say!(self, "on {of_month} of the month", "每月 {of_month}")),
            (false, false, true) => {
                Some(say!(self, "on {of_month} of the month, and also on {of_week}", "每月 {of_month}以及{of_week}"))
            }
            (false, false, false) => {
                Some(say!(self, "on {of_month} of the month if it is {of_week}", "每月 {of_month}且为{of_week}"))
            }
        }
    }

    fn ranges(&self, values: &Values, name: impl Fn(u32) -> String) -> String {
        let values = Vec::from_iter(values.iter().copied());
        let parts = values.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match *run {
            [first, _, .., last] => vec![[name(first), name(last)].join(self.t(" to ", "至"))],
            _ => run.iter().map(|value| name(*value)).collect(),
        });
        parts.collect::<Vec<_>>().join(self.t(", ", "、"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cron_lines_are_put_in_words() {
        for (cron, english, chinese) in [
            ("0 2 * * *", "at 02:00, every day", "每天 02:00"),
            ("@hourly", "every hour", "每小时"),
            ("* * * * * *", "every second", "每秒"),
            (
                "*/15 9-17 * * MON-FRI",
                "every 15 minutes, in hour 9 to 17, on Monday to Friday",
                "周一至周五 9至17 点 每 15 分钟",
            ),
            ("30 */6 * * *", "at 00:30, 06:30, 12:30, 18:30, every day", "每天 00:30、06:30、12:30、18:30"),
            ("*/25 * * * *", "at minute 0, 25, 50, every hour", "每小时 第 0、25、50 分钟"),
            ("0 0 1,15 * 0", "at 00:00, on day 1, 15 of the month, and also on Sunday", "每月 1、15 日以及周日 00:00"),
            ("0 0 0 13 * FRI", "at 00:00, on day 13 of the month if it is Friday", "每月 13 日且为周五 00:00"),
            (
                "5 0 8 L 2 ? 2030",
                "at 08:00:05, on the last day of the month, in February, in 2030",
                "2030 年 2 月 每月 最后一天 08:00:05",
            ),
            ("0 0 8 ? * FRI#2", "at 08:00, on Friday number 2 of the month", "每月第 2 个周五 08:00"),
        ] {
            let line = Reading::parse(cron, Default::default()).expect(cron);
            let words = |is_chinese| Locale { is_chinese, ..Locale::of(&Default::default()) }.cron(&line);
            assert_eq!([words(false), words(true)], [english, chinese]);
        }
    }
}
