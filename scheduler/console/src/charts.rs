//! Bar charts, as SVG that stretches to its place.

use maud::{Markup, html};

use crate::widgets::Tone;

const HEIGHT: f64 = 100.0;
/// So that a lone failure shows beside a thousand.
const LEAST_HEIGHT: f64 = 10.0;

pub struct Bar {
    pub value: f64,
    pub tone: Tone,
    pub tip: String,
    pub link: Option<String>,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub headline: String,
    /// The greatest value, in words.
    pub peak: String,
    pub bars: Vec<Bar>,
    /// How many bars it has room for. Fewer keep to the right.
    pub places: usize,
    pub ends: [String; 2],
}

impl Chart<'_> {
    pub fn draw(&self) -> Markup {
        let greatest = self.bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
        let bar = |place: usize, bar: &Bar| {
            let height = if bar.value > 0.0 { (bar.value / greatest * HEIGHT).max(LEAST_HEIGHT).round() } else { 0.0 };
            html! { rect .(bar.tone) x=(place * 10 + 1) y=(HEIGHT - height) width="8" height=(height) { title { (bar.tip) } } }
        };
        html! {
            figure .panel {
                figcaption { span { (self.title) } strong { (self.headline) } }
                div .axis { span { (self.peak) } }
                svg viewBox={ "0 0 " (self.places * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(self.title) {
                    @for (it, place) in self.bars.iter().zip(self.places.saturating_sub(self.bars.len())..) {
                        // The table beside such a chart has the same links, for the keyboard.
                        @if let Some(link) = &it.link { a href=(link) tabindex="-1" { (bar(place, it)) } } @else { (bar(place, it)) }
                    }
                }
                div .axis {
                    @if self.bars.len() < self.places { span {} span { (self.ends.join(" – ")) } }
                    @else { @for end in &self.ends { span { (end) } } }
                }
            }
        }
    }
}
