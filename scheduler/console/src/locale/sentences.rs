//! The cluster's reasons and notices in Chinese. They are stored and sent in English, so they are matched by their form.

/// Each line has a form and its translation, with a tab between. `{}` stands for a name or a value, and `{+}` for another
/// sentence. The translation numbers them from `{1}`. The first form that fits is taken.
const FORMS: &str = include_str!("sentences.tsv");
/// An executor writes a part of some sentences, and must not be able to nest them without end.
const DEPTH: usize = 5;

/// What has no known form stays as it is.
pub fn in_chinese(english: &str) -> String {
    translate(english, DEPTH)
}

fn translate(english: &str, depth: usize) -> String {
    let translated = FORMS.lines().filter(|_| depth > 0).find_map(|line| {
        let (form, chinese) = line.split_once('\t')?;
        let values = values_in(english, form)?;
        let mut parts = chinese.split('{');
        let start = parts.next()?.to_owned();
        parts.try_fold(start, |text, part| {
            let (number, rest) = part.split_once('}')?;
            let (value, is_sentence) = *values.get(number.parse::<usize>().ok()? - 1)?;
            Some(text + &if is_sentence { translate(value, depth - 1) } else { value.to_owned() } + rest)
        })
    });
    translated.unwrap_or_else(|| english.to_owned())
}

/// Each value, and whether it is a sentence.
fn values_in<'a>(text: &'a str, form: &str) -> Option<Vec<(&'a str, bool)>> {
    let mut parts = form.split('{');
    let (mut rest, mut values) = (text.strip_prefix(parts.next()?)?, Vec::new());
    for part in parts {
        let (mark, literal) = part.split_once('}')?;
        let value;
        (value, rest) = if literal.is_empty() { (rest, "") } else { rest.split_once(literal)? };
        values.push((value, mark == "+"));
    }
    rest.is_empty().then_some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_nest_and_users_text_is_left_alone() {
        assert_eq!(in_chinese("attempt 2 failed on a-1: exit code 3"), "第 2 次尝试在 a-1 上失败：退出码 3");
        assert_eq!(in_chinese("failed on a: disk {1} is full"), "在 a 上失败：disk {1} is full");
        assert!(in_chinese(&"stopping: ".repeat(10_000)).ends_with("stopping: "));
    }

    #[test]
    fn every_form_can_be_reached_and_keeps_its_values() {
        for (form, chinese) in FORMS.lines().map(|line| line.split_once('\t').expect(line)) {
            let (english, values) = (form.replace("{}", "§").replace("{+}", "§"), form.matches('{').count());
            let expected =
                (1..=values).fold(chinese.to_owned(), |text, number| text.replace(&format!("{{{number}}}"), "§"));
            assert!(in_chinese(&english) == expected && expected.matches('§').count() == values, "{form}");
        }
    }
}
