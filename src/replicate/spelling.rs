//! The few PostgreSQL values whose text is not already that of their logical type.

use crate::{schema::LogicalType, text::json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ValueSpelling {
    Plain,
    /// It becomes a JSON list, whose items have this type.
    Array(LogicalType),
    /// It has this many decimals, whatever signs its locale writes.
    Money(usize),
}

impl ValueSpelling {
    pub fn write(self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Plain => out.extend_from_slice(text),
            Self::Array(item) if text.starts_with(b"{") => write_array(text, item, out),
            // A list has no place for bounds, such as those of `[0:1]={1,2}`.
            Self::Array(_) => json::write_string(text, out),
            Self::Money(decimals) => {
                if text.contains(&b'-') || text.contains(&b'(') {
                    out.push(b'-');
                }
                let digits = Vec::from_iter(text.iter().copied().filter(u8::is_ascii_digit));
                let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
                out.extend_from_slice(whole);
                if !fraction.is_empty() {
                    out.push(b'.');
                    out.extend_from_slice(fraction);
                }
            }
        }
    }
}

fn write_array(text: &[u8], item_type: LogicalType, out: &mut Vec<u8>) {
    let mut signs = text.iter().copied().peekable();
    let mut item = Vec::new();
    while let Some(sign) = signs.next() {
        item.clear();
        match sign {
            b'{' => out.push(b'['),
            b'}' => out.push(b']'),
            b',' => out.push(b','),
            b'"' => {
                while let Some(sign) = signs.next().filter(|sign| *sign != b'"') {
                    item.extend(if sign == b'\\' {
                        signs.next()
                    } else {
                        Some(sign)
                    });
                }
                write_item(&item, item_type, out);
            }
            first => {
                item.push(first);
                item.extend(std::iter::from_fn(|| {
                    signs.next_if(|sign| !b",}".contains(sign))
                }));
                if item == b"NULL" {
                    out.extend_from_slice(b"null");
                } else {
                    write_item(&item, item_type, out);
                }
            }
        }
    }
}

fn write_item(item: &[u8], ty: LogicalType, out: &mut Vec<u8>) {
    let is_finite = ty.is_number() && item.last().is_some_and(u8::is_ascii_digit);
    match (ty, item) {
        (LogicalType::Boolean, b"t") => out.extend_from_slice(b"true"),
        (LogicalType::Boolean, b"f") => out.extend_from_slice(b"false"),
        _ if is_finite || ty == LogicalType::Json => out.extend_from_slice(item),
        _ => json::write_string(item, out),
    }
}

#[cfg(test)]
mod tests {
    use super::{ValueSpelling::*, *};

    #[test]
    fn arrays_become_lists_and_money_a_number() {
        let cases = [
            (
                Array(LogicalType::Int64),
                "{{1,-2},{NULL,4}}",
                "[[1,-2],[null,4]]",
            ),
            (
                Array(LogicalType::Float64),
                "{1e+30,NaN,-Infinity}",
                r#"[1e+30,"NaN","-Infinity"]"#,
            ),
            (
                Array(LogicalType::String),
                r#"{a,"NULL","","x\"}\\,"}"#,
                r#"["a","NULL","","x\"}\\,"]"#,
            ),
            (
                Array(LogicalType::Json),
                r#"{"{\"a\": 1}",2}"#,
                r#"[{"a": 1},2]"#,
            ),
            (Array(LogicalType::Boolean), "{t,f}", "[true,false]"),
            (Array(LogicalType::Int64), "{}", "[]"),
            (Array(LogicalType::Int64), "[0:1]={1,2}", r#""[0:1]={1,2}""#),
            (Money(2), "-$1,234.50", "-1234.50"),
            (Money(0), "￥1,234", "1234"),
        ];
        for (spelling, text, expected) in cases {
            let mut out = Vec::new();
            spelling.write(text.as_bytes(), &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
