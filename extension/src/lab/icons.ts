import { LabIcon } from '@jupyterlab/ui-components';

function icon(name: string, themeClass: string, colour: string, path: string): LabIcon {
  const stroke = `stroke="${colour}" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"`;
  const drawing = `<path class="${themeClass} nbnn-icon" fill="none" ${stroke} d="${path}"/>`;
  const svgstr = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">${drawing}</svg>`;
  return new LabIcon({ name: `nbnn:${name}`, svgstr });
}

export const runsIcon = icon('runs', 'jp-icon3', '#616161', 'M3 3v18h18M7 5c1.5 8 5 11 14 11.5');
export const arraysIcon = icon('arrays', '', '#2680d0', 'M4 4h16v16H4zM4 9.3h16M4 14.7h16M9.3 4v16M14.7 4v16');
export const graphIcon = icon('graph', '', '#2680d0', 'M3 3h7v6H3zM14 3h7v6h-7zM8 15h8v6H8zM6.5 9l4 6M17.5 9l-4 6');
