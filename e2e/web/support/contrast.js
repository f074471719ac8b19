/** Lists the visible text whose contrast with its background is under WCAG's 4.5:1. */
export function findLowContrastText(page) {
  return page.evaluate(() => {
    const blend = (below, colour) => {
      const [r, g, b, alpha = 1] = colour.match(/[\d.]+/g).map(Number);
      return [r, g, b].map((channel, i) => channel * alpha + below[i] * (1 - alpha));
    };
    const getBackground = (element) =>
      element ? blend(getBackground(element.parentElement), getComputedStyle(element).backgroundColor) : [255, 255, 255];
    const getLuminance = (colour) => {
      const [r, g, b] = colour.map((c) => c / 255).map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
      return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    };

    const lowContrast = new Map();
    for (const element of document.body.querySelectorAll("*")) {
      const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
      if (!hasText || !element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) continue;
      const background = getBackground(element);
      const [dark, light] = [background, blend(background, getComputedStyle(element).color)].map(getLuminance).sort((a, b) => a - b);
      const ratio = (light + 0.05) / (dark + 0.05);
      if (ratio < 4.5) lowContrast.set(`${ratio.toFixed(2)} in ${element.localName}.${element.className}`, element.textContent.slice(0, 30));
    }
    return [...lowContrast].map((entry) => entry.join(": "));
  });
}
