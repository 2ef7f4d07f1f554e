//! Where the wall time went: a bar for each part, and a column for each round.

use maud::{Markup, html};

use super::plot::Share;
use crate::ceiling::time_shares::{TimeShares, TimeUse};
use crate::report::figures;
use crate::session::Round;
use crate::words::{LEAST_SHOWN, percent};

/// Empty without a ceiling. The roofline section then says why there is none.
pub fn section(rounds: &[&Round]) -> Markup {
    let columns: Vec<(usize, &TimeShares)> = (rounds.iter().zip(1..))
        .filter_map(|(round, number)| Some((number, &round.diagnosis.ceiling.as_ref().ok()?.time_shares)))
        .collect();
    let is_shown = |part: &TimeUse| columns.iter().any(|(_, shares)| shares.share(*part) >= LEAST_SHOWN);
    html! {
        @if let Some((_, any)) = columns.first() {
            section.budget.wide[columns.len() > 2] {
                h2 { "Where the time went (est)" }
                div.table {
                    table {
                        @if rounds.len() > 1 {
                            thead { tr {
                                td {}
                                @for (number, _) in &columns { th scope="col" { "Round " (number) } }
                            } }
                        }
                        tbody {
                            @for part in any.parts().map(|(part, _)| part).filter(is_shown) {
                                tr {
                                    th scope="row" { (figures::glyph_and_name(part).1) }
                                    @for (_, shares) in &columns { (bar(shares.share(part))) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn bar(share: f64) -> Markup {
    html! {
        td {
            div.bar {
                span { (percent(share)) }
                svg aria-hidden="true" { rect width=(Share(share)) height="100%" {} }
            }
        }
    }
}
