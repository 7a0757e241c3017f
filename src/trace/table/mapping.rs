//! The argument of `--column`.

use std::str::FromStr;

use super::field::{Counting, Field, Form, SPECS, Spec};
use crate::pipeline::suggest;

const FIGURE_PREFIX: &str = "figure.";

/// `FIELD=HEADER[:FORM]…`
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ColumnMapping {
    pub(super) field: Field,
    /// Empty if the field is not to be read at all.
    pub(super) header: String,
    pub(super) form: Form,
}

fn field_names() -> impl Iterator<Item = &'static str> {
    SPECS.iter().map(|spec| spec.names[0])
}

impl ColumnMapping {
    pub(crate) fn help() -> String {
        format!(
            "The CSV column that holds a field, as in executor=pod or cpu_time=used:ms:delta\n\n\
             FIELD is one of {}, or {FIGURE_PREFIX}NAME. A FORM is a unit, such as ms, MiB or percent, \
             or for a counter `total` or `delta`. With no HEADER, the field is not read.",
            field_names().collect::<Vec<_>>().join(", ")
        )
    }
}

impl FromStr for ColumnMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, mut header) =
            text.split_once('=').ok_or("expected FIELD=HEADER, as in executor=pod")?;
        let name = name.trim();
        if let Some(figure) = name.strip_prefix(FIGURE_PREFIX).filter(|figure| !figure.is_empty()) {
            let field = Field::Figure(figure.into());
            return Ok(Self { field, header: header.trim().into(), form: Form::default() });
        }
        let is_named = |spec: &&Spec| spec.names[0].eq_ignore_ascii_case(&name.replace('-', "_"));
        let spec = SPECS.iter().find(is_named).ok_or_else(|| {
            let all = format!(
                "the fields are {}, and {FIGURE_PREFIX}NAME",
                field_names().collect::<Vec<_>>().join(", ")
            );
            format!("`{name}` is no field; {}", suggest(name, field_names()).unwrap_or(all))
        })?;
        // A header may have colons of its own, so only known words are taken off its end.
        let mut form = Form::default();
        while let Some((rest, word)) = header.rsplit_once(':') {
            let word = word.trim().to_lowercase();
            match (spec.scale_of(&word), Counting::named(&word).filter(|_| spec.counting.is_some()))
            {
                (Some(scale), _) if form.scale.is_none() => form.scale = Some(scale),
                (_, Some(counting)) if form.counting.is_none() => form.counting = Some(counting),
                _ => break,
            }
            header = rest;
        }
        Ok(Self { field: spec.field.clone(), header: header.trim().into(), form })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_come_off_the_end_and_other_colons_stay() {
        let mapping: ColumnMapping = "cpu_time=node:used:MS:delta".parse().unwrap();
        let form = Form { scale: Some(1e-3), counting: Some(Counting::Delta) };
        assert_eq!(
            mapping,
            ColumnMapping { field: Field::CpuTime, header: "node:used".into(), form }
        );
        assert_eq!("cycles=cycles:u".parse::<ColumnMapping>().unwrap().header, "cycles:u");
    }

    #[test]
    fn a_misspelt_field_gets_a_suggestion() {
        assert!(
            "cylces=x".parse::<ColumnMapping>().unwrap_err().contains("did you mean `cycles`?")
        );
    }
}
